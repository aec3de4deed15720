"""The two ways in: `.clf` on a frame, and `evaluate`."""

from collections.abc import Callable, Mapping
from os import PathLike
from typing import Any, Protocol, Unpack, cast, overload

import pandas as pd
import polars as pl
from numpy.typing import ArrayLike

from clframe import _files
from clframe._backends.frames import is_frame, open_backend
from clframe._spec.arrays import arrays_to_columns
from clframe._spec.roles import StandingRoles
from clframe.errors import SchemaError
from clframe.evaluation import Evaluation

# Not the libraries' own registration, which keeps the accessor on the frame. That makes a cycle,
# and a deleted frame's memory would wait for the garbage collector.
for _kind in (pl.DataFrame, pl.LazyFrame, pd.DataFrame):
    setattr(_kind, "clf", property(Evaluation, doc=Evaluation.__doc__))  # noqa: B010


class EngineFrame(Protocol):
    """A frame of Spark, DuckDB or Ibis, without needing any of them to be installed."""

    def distinct(self) -> object: ...


class InEngine(Evaluation[pl.DataFrame]):
    """For type checkers: there, `decide` gives the engine's own frame."""

    decide: Callable[..., Any]


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


@overload
def evaluate(frame: pl.DataFrame, **roles: Unpack[StandingRoles]) -> Evaluation[pl.DataFrame]: ...
@overload
def evaluate(frame: pl.LazyFrame, **roles: Unpack[StandingRoles]) -> Evaluation[pl.LazyFrame]: ...
@overload
def evaluate(frame: pd.DataFrame, **roles: Unpack[StandingRoles]) -> Evaluation[pd.DataFrame]: ...
@overload
def evaluate(frame: EngineFrame, **roles: Unpack[StandingRoles]) -> InEngine: ...
@overload
def evaluate(frame: str | PathLike[str], **roles: Unpack[StandingRoles]) -> Evaluation[Any]: ...
@overload
def evaluate(
    frame: ArrowStream | Mapping[str, ArrayLike], **roles: Unpack[StandingRoles]
) -> Evaluation[pl.DataFrame]: ...
@overload
def evaluate(
    frame: ArrayLike, scores: ArrayLike, /, **roles: Unpack[StandingRoles]
) -> Evaluation[pl.DataFrame]: ...
def evaluate(
    frame: object, scores: object = None, **roles: Unpack[StandingRoles]
) -> Evaluation[Any]:
    """The same as `frame.clf(**roles)`, in a form that editors and type checkers can see.

    Parameters
    ----------
    frame : frame, dict or path
        A polars or pandas frame, which gives results of its own kind. Or a dict of arrays, an
        Arrow table, a Spark DataFrame, a DuckDB relation or an Ibis table, which give polars
        DataFrames. Or the labels, as an array. Or a file or a glob: parquet gives LazyFrames, and
        CSV, TSV, JSON lines or xlsx DataFrames.
    scores : array, optional
        After an array of labels, as in `evaluate(y, model.predict_proba(x))`.
    **roles
        What the columns mean: `y_true`, `y_score`, `time` and the others that `Evaluation`
        describes.

    Returns
    -------
    Evaluation
        Nothing is read until one of its methods is called.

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
        frame = _files.read(_files.find([frame]), _files.names_in(roles))
    if scores is not None:
        frame = {"y_true": frame, "y_score": scores}
    if isinstance(frame, Mapping):
        frame, told = arrays_to_columns(frame, roles)
        roles = cast(StandingRoles, told | {k: v for k, v in roles.items() if v is not None})
    if not is_frame(frame) and (isinstance(frame, Mapping) or hasattr(frame, "__arrow_c_stream__")):
        try:
            frame = pl.DataFrame(cast(Any, frame))
        except (pl.exceptions.PolarsError, TypeError, ValueError) as error:
            raise SchemaError(
                f"These columns do not make a table: {str(error).splitlines()[0]}"
            ) from error
    open_backend(frame)
    return Evaluation(frame, **roles)
