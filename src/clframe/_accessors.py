"""The two ways to get an `Evaluation`: the `.clf` property of a frame, and `evaluate`.

Importing this module adds `.clf` to polars and pandas frames, and to polars expressions.
"""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol, Unpack, cast, overload

import polars as pl
from numpy.typing import ArrayLike

from clframe._backends.frames import is_frame, open_backend
from clframe._expressions.namespace import ExpressionMetrics
from clframe._file_evaluation import FileEvaluation, Files
from clframe._files.paths import find_files
from clframe._forms import grouped
from clframe._import_hook import when_imported
from clframe._spec.roles import StandingRoles
from clframe.errors import SchemaError
from clframe.evaluation import Evaluation

if TYPE_CHECKING:
    import pandas as pd


def _add_accessor(frame_class: Any) -> None:
    # A plain property, because the libraries' own registration caches the accessor on the frame.
    # That makes a reference cycle, so a deleted frame would wait for the garbage collector.
    frame_class.clf = property(Evaluation, doc=Evaluation.__doc__)


def _add_to_pandas(pandas: ModuleType) -> None:
    _add_accessor(pandas.DataFrame)
    for name in grouped.PANDAS_GROUPINGS:
        _add_accessor(getattr(pandas.api.typing, name))


for _class in (pl.DataFrame, pl.LazyFrame, *grouped.POLARS_GROUPINGS):
    _add_accessor(_class)
pl.Expr.clf = property(ExpressionMetrics, doc=ExpressionMetrics.__doc__)  # type: ignore[attr-defined]
# Loading pandas takes longer than most commands do, so that is left to whoever uses it.
when_imported("pandas", _add_to_pandas)


class EngineFrame(Protocol):
    """The type of a Spark, DuckDB or Ibis frame, which needs none of them to be installed.

    `distinct` is only a marker: all three have that method, and polars and pandas frames do not.
    """

    def distinct(self) -> object: ...


class EngineEvaluation(Evaluation[pl.DataFrame]):
    """Tells type checkers that `decide` on an `EngineFrame` returns the engine's own frame."""

    decide: Callable[..., Any]


class ArrowStream(Protocol):
    """The type of any table that exports itself through Arrow's C stream interface."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


@overload
def evaluate(frame: pl.DataFrame, **roles: Unpack[StandingRoles]) -> Evaluation[pl.DataFrame]: ...
@overload
def evaluate(frame: pl.LazyFrame, **roles: Unpack[StandingRoles]) -> Evaluation[pl.LazyFrame]: ...
@overload
def evaluate(
    frame: "pd.DataFrame", **roles: Unpack[StandingRoles]
) -> "Evaluation[pd.DataFrame]": ...
@overload
def evaluate(frame: EngineFrame, **roles: Unpack[StandingRoles]) -> EngineEvaluation: ...
@overload
def evaluate(
    frame: str | PathLike[str],
    *,
    columns: Sequence[str] | None = None,
    **roles: Unpack[StandingRoles],
) -> Evaluation[Any]: ...
@overload
def evaluate(
    frame: ArrowStream | Mapping[str, ArrayLike], **roles: Unpack[StandingRoles]
) -> Evaluation[pl.DataFrame]: ...
@overload
def evaluate(
    frame: ArrayLike, scores: ArrayLike, /, **roles: Unpack[StandingRoles]
) -> Evaluation[pl.DataFrame]: ...
def evaluate(
    frame: object,
    scores: object = None,
    *,
    columns: Sequence[str] | None = None,
    **roles: Unpack[StandingRoles],
) -> Evaluation[Any]:
    """Return the same as `frame.clf(**roles)`, in a form that editors and type checkers can see.

    Parameters
    ----------
    frame : frame, dict or path
        A polars or pandas frame gives results of its own kind. A dict of arrays, an Arrow table, a
        Spark DataFrame, a DuckDB relation or an Ibis table gives polars DataFrames. It may also be
        an array of labels, or the path of a file, a glob or a folder. Parquet files give
        LazyFrames, and CSV, TSV, Arrow, JSON or xlsx files give DataFrames.
    scores : array, optional
        The scores, if `frame` is an array of labels, as in
        `evaluate(y, model.predict_proba(x))`.
    columns : list of str, optional
        The names of the columns in order, for a CSV or xlsx file that has no header.
    **roles
        What the columns mean: `y_true`, `y_score`, `time` and the others that `Evaluation`
        describes.

    Returns
    -------
    Evaluation
        Nothing is read until one of its methods is called. Each call reads the columns it names.

    Raises
    ------
    SchemaError
        For a frame of another kind, or an unknown role.

    Examples
    --------
    >>> df = pl.DataFrame({"fraud": [1, 1, 0], "p": [0.9, 0.2, 0.1]})
    >>> evaluate(df, y_true="fraud", y_score="p").report()["recall"].item()
    0.5
    """
    if isinstance(frame, str | PathLike):
        if isinstance(columns, str):
            raise SchemaError(f"columns={columns!r} must be a list with a name for each column.")
        return FileEvaluation(Files(find_files([frame]), columns), **roles)
    if columns is not None:
        raise SchemaError("columns= names the columns of a file without a header. Leave it out.")
    if scores is not None:
        frame = {"y_true": frame, "y_score": scores}
    if isinstance(frame, Mapping):
        # This module imports pandas.
        from clframe._spec.arrays import arrays_to_columns

        # Arrays can imply roles: the column names of a table of scores are the classes.
        frame, implied_roles = arrays_to_columns(frame, roles)
        passed_roles = {name: value for name, value in roles.items() if value is not None}
        roles = cast(StandingRoles, implied_roles | passed_roles)
    if not is_frame(frame) and (isinstance(frame, Mapping) or hasattr(frame, "__arrow_c_stream__")):
        frame = _to_polars(frame)
    # This refuses an unsupported frame now, and not at the first call of a method.
    open_backend(grouped.ungroup(frame)[0])
    return Evaluation(frame, **roles)


def _to_polars(columns: Any) -> pl.DataFrame:
    """Return a dict of arrays or an Arrow stream as a polars frame."""
    try:
        return pl.DataFrame(columns)
    except (pl.exceptions.PolarsError, TypeError, ValueError) as error:
        raise SchemaError(
            f"These columns do not make a table: {str(error).splitlines()[0]}"
        ) from error
