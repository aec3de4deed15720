"""The method `rollup`, which adds up a saved table's counts into coarser slices (groups of rows).

Counts add up where metrics do not, so the result is what `report` would have given on the raw rows.

The public function's `self` is the evaluation: evaluation.py attaches it to that class as a method.
"""

from typing import Unpack, cast

from clframe._call.argument_types import (
    Average,
    By,
    CiMethod,
    Classes,
    Length,
    Level,
    Metrics,
    Rate,
)
from clframe._call.report_table import run_report
from clframe._call.saved_call import SavedCall
from clframe._call.start import FrameT, FrameWithRoles
from clframe._spec.roles import Roles


def rollup(
    self: FrameWithRoles[FrameT],
    *,
    by: By = None,
    every: Length = None,
    period: Length = None,
    totals: bool = False,
    metrics: Metrics = None,
    ci: Level | None = None,
    ci_method: CiMethod = "auto",
    assume_prevalence: Rate = None,
    zero_division: float | None = None,
    average: Average = "binary",
    classes: Classes = None,
    **roles: Unpack[Roles],
) -> FrameT:
    """Add up a saved report or sweep into coarser slices, as the raw rows would give them.

    Any frame with `tp`, `fp`, `fn` and `tn` will do. Models, thresholds and classes are kept
    apart.

    Parameters
    ----------
    by : column or list of columns, optional
        The keys to slice by. Each combination that occurs is a slice.
    every : str or timedelta, optional
        Calendar windows, such as "day", "week", "month" or "6h". It needs the role `time`.
    period : str or timedelta, optional
        The length of a trailing window that ends with each step of `every`, such as "28d". It must
        be a whole number of those steps.
    totals : bool
        Whether to add rows for each key alone and for the whole frame. The column `grouped_by` then
        says which is which.
    metrics : str, expression or list of them, optional
        Names from `list_metrics`, or aliased polars expressions over `tp`, `fp`, `fn` and `tn`. By
        default, the first ten of that list.
    ci : float, optional
        A confidence level, or True for 0.95. It adds `<metric>_low` and `<metric>_high`.
    ci_method : {"auto", "exact", "delong"}
        "exact" gives Clopper and Pearson's interval for proportions, and "delong" DeLong's for ROC
        AUC.
    assume_prevalence : float, column or dict, optional
        The share of positives to which each slice is reweighted. With several classes, it is a dict
        from class to share.
    zero_division : float, optional
        What to show in place of null for an undefined metric.
    average : {"binary", "per_class", "macro", "weighted", "micro"}
        How to treat more than two classes. "per_class" gives a row for each class against the rest.
        "macro" is the mean over the classes, "weighted" weights that mean by their sizes, and
        "micro" adds up their counts first.
    classes : list, optional
        The classes to show or to average over, if not all.
    **roles
        What the columns mean, for this call alone: `y_true`, `y_score`, `time` and the others that
        `Evaluation` describes.

    Returns
    -------
    frame
        The columns of `report`.

    Raises
    ------
    SchemaError
        At the call, for a wrong argument, column or type.
    DataError
        When the query runs, for a wrong value.

    Examples
    --------
    >>> saved = pl.DataFrame({"shop": ["a", "b"], "tp": [1, 5], "fp": 2, "fn": 1, "tn": 50})
    >>> saved.clf.rollup().select("n", "tp", "fn", "recall")
    shape: (1, 4)
    ┌─────┬─────┬─────┬────────┐
    │ n   ┆ tp  ┆ fn  ┆ recall │
    │ --- ┆ --- ┆ --- ┆ ---    │
    │ i64 ┆ i64 ┆ i64 ┆ f64    │
    ╞═════╪═════╪═════╪════════╡
    │ 112 ┆ 6   ┆ 2   ┆ 0.75   │
    └─────┴─────┴─────┴────────┘
    """
    call = self._start_call(
        "rollup", roles, average=average, classes=classes, assume_prevalence=assume_prevalence
    )
    # This method's capabilities say that its frame is always read as a saved table.
    assert isinstance(call, SavedCall)
    spec = call.metric_spec(metrics, ci, ci_method, zero_division)
    slicing = call.slicing(by, every, period, totals)

    request = call.request(slicing, [call.model_as_saved()], spec)
    return cast(FrameT, run_report(call, request, spec))
