"""Advice for a frame that has a row for each case and model, where a column for each is needed."""

import re
from typing import Any

from clframe._backends.frames import open_backend
from clframe._call.start import FrameWithRoles
from clframe._forms.keywords import Arguments
from clframe.errors import SchemaError, code

_MODEL_COLUMN = re.compile(r"(?i)model|version|variant|classifier|estimator|algorithm")
_NEEDS_MODEL_COLUMNS = re.compile(r"challenger|y_score=.* is not a column|two models or more")
"""Matches the errors that a frame in long form leads to."""


def pivot_advice(
    error: SchemaError, method: str, evaluation: FrameWithRoles[Any], arguments: Arguments
) -> str | None:
    """Return the pivot to make, if the error is about models and a column seems to name them."""
    if method not in ("compare", "leaderboard") or not _NEEDS_MODEL_COLUMNS.search(str(error)):
        return None
    names = [name for name in open_backend(evaluation._frame).names if isinstance(name, str)]
    roles = evaluation._roles | arguments
    candidates = [evaluation._roles.get("y_score"), roles.get("y_score"), roles.get("y_pred")]
    outputs = [name for name in (*candidates, "y_score", "y_pred") if _is_among(name, names)]
    model_columns = [name for name in names if _MODEL_COLUMN.search(name) and name not in outputs]
    if not (outputs and model_columns):
        return None

    model = model_columns[0]
    case_columns = [name for name in names if name not in (model, *outputs)]
    pivot = code(
        polars=f"df.pivot({model!r}, index={case_columns}, values={outputs[0]!r})",
        pandas=(
            f"df.pivot(columns={model!r}, index={case_columns}, values={outputs[0]!r})"
            ".reset_index()"
        ),
    )
    return (
        f"If {model!r} says which model scored a row, give each model a column first: "
        f"df = {pivot}. The index must tell the cases apart, as an id does."
    )


def _is_among(name: object, names: list[str]) -> bool:
    return isinstance(name, str) and name in names
