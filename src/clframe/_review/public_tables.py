"""How the page gets its figures: by calling the public methods."""

import inspect
from collections.abc import Callable

import polars as pl

from clframe._backends.frames import table_to_polars
from clframe._call.call import Call
from clframe._call.start import FrameWithRoles
from clframe._spec.roles import Roles
from clframe._spec.thresholds import Thresholding


def run_method(
    method: Callable[..., object],
    call: Call,
    thresholding: Thresholding | None = None,
    **arguments: object,
) -> pl.DataFrame:
    """Return the table that a public method gives on the page's frame, as polars.

    The method gets the roles of `call` and the threshold of `thresholding`. As far as it takes
    them, it also gets the call's average, classes and allowances for missing rows.
    """
    shared: dict[str, object] = {
        "average": call.average,
        "classes": call.classes,
        "allow_unlabelled": call.allowances.unlabelled,
        "allow_unscored": call.allowances.unscored,
    }
    parameters = inspect.signature(method).parameters
    shared = {name: value for name, value in shared.items() if name in parameters}
    if thresholding is not None:
        shared |= {"threshold": thresholding.threshold, "default_threshold": thresholding.default}
    roles = {name: value for name, value in call.roles.items() if name in Roles.__annotations__}
    return table_to_polars(method(FrameWithRoles(call.backend), **roles, **shared, **arguments))
