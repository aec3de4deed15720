"""The two ways in: `.clf` on a frame, and `evaluate`."""

from collections.abc import Mapping
from typing import Any, Protocol, Unpack, cast, overload

import pandas as pd
import polars as pl
from numpy.typing import ArrayLike

from clframe._backends.frames import is_table, open_source
from clframe._spec.roles import Roles
from clframe.errors import SchemaError
from clframe.evaluation import Evaluation

# Not the libraries' own registration, which keeps the accessor on the frame. That makes a cycle,
# and a deleted frame's memory would wait for the garbage collector.
for _kind in (pl.DataFrame, pl.LazyFrame, pd.DataFrame):
    setattr(_kind, "clf", property(Evaluation, doc=Evaluation.__doc__))  # noqa: B010


class EngineFrame(Protocol):
    """A Spark DataFrame or a DuckDB relation, without needing either to be installed."""

    def distinct(self) -> object: ...


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


@overload
def evaluate(frame: pl.DataFrame, **roles: Unpack[Roles]) -> Evaluation[pl.DataFrame]: ...
@overload
def evaluate(frame: pl.LazyFrame, **roles: Unpack[Roles]) -> Evaluation[pl.LazyFrame]: ...
@overload
def evaluate(frame: pd.DataFrame, **roles: Unpack[Roles]) -> Evaluation[pd.DataFrame]: ...
@overload
def evaluate(
    frame: EngineFrame | ArrowStream | Mapping[str, ArrayLike], **roles: Unpack[Roles]
) -> Evaluation[pl.DataFrame]: ...
def evaluate(frame: object, **roles: Unpack[Roles]) -> Evaluation[Any]:
    """The same as `frame.clf(**roles)`, in a form that editors and type checkers can see.

    It also takes a dict of arrays, an Arrow table, a Spark DataFrame or a DuckDB relation, and then
    gives polars DataFrames.

    >>> df = pl.DataFrame({"fraud": [1, 1, 0], "p": [0.9, 0.2, 0.1]})
    >>> evaluate(df, y_true="fraud", y_score="p").report()["recall"].item()
    0.5
    """
    if not is_table(frame) and (isinstance(frame, Mapping) or hasattr(frame, "__arrow_c_stream__")):
        try:
            frame = pl.DataFrame(cast(Any, frame))
        except (pl.exceptions.PolarsError, TypeError, ValueError) as error:
            raise SchemaError(
                f"These columns do not make a table: {str(error).splitlines()[0]}"
            ) from error
    open_source(frame)
    return Evaluation(frame, **roles)
