"""The method `sweep`, which gives the table of `report` at many thresholds, from one scan.

The public function's `self` is the evaluation: evaluation.py attaches it to that class as a method.
"""

from collections.abc import Iterable, Mapping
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
    Thresholds,
)
from clframe._call.at import read_operating_point
from clframe._call.report_table import run_report
from clframe._call.start import FrameT, FrameWithRoles
from clframe._spec import options
from clframe._spec.roles import Roles
from clframe._spec.thresholds import Thresholding
from clframe.errors import SchemaError

DEFAULT_GRID = 101
"""The default number of thresholds, which gives 0, 0.01 and so on up to 1."""


def sweep(
    self: FrameWithRoles[FrameT],
    thresholds: Thresholds = DEFAULT_GRID,
    *,
    by: By = None,
    every: Length = None,
    period: Length = None,
    totals: bool = False,
    at: Mapping[str, Iterable[float] | float] | None = None,
    metrics: Metrics = None,
    ci: Level | None = None,
    ci_method: CiMethod = "auto",
    assume_prevalence: Rate = None,
    zero_division: float | None = None,
    average: Average = "binary",
    classes: Classes = None,
    **roles: Unpack[Roles],
) -> FrameT:
    """How would the model do at other thresholds?

    Parameters
    ----------
    thresholds : int, list of floats, "logit" or "all"
        A number of thresholds to spread evenly from 0 to 1, or the thresholds themselves. "logit"
        gives 983 that are dense near 0 and 1, so that the saved sweep can give ranking metrics.
        "all" gives one for each distinct score.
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
    at : dict, optional
        Operating points in place of `thresholds`. `{"total_alert_rate": [0.01, 0.1]}` gives the
        gains table.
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
        The columns of `report`, with a row for each slice and threshold. With `at`, the column
        `target` is added.

    Raises
    ------
    SchemaError
        At the call, for a wrong argument, column or type.
    DataError
        When the query runs, for a wrong value.

    Examples
    --------
    >>> df = pl.DataFrame({"y_true": [1, 1, 0, 0], "y_score": [0.9, 0.4, 0.6, 0.1]})
    >>> df.clf.sweep([0.3, 0.8]).select("threshold", "tp", "fp", "recall")
    shape: (2, 4)
    ┌───────────┬─────┬─────┬────────┐
    │ threshold ┆ tp  ┆ fp  ┆ recall │
    │ ---       ┆ --- ┆ --- ┆ ---    │
    │ f64       ┆ i64 ┆ i64 ┆ f64    │
    ╞═══════════╪═════╪═════╪════════╡
    │ 0.3       ┆ 2   ┆ 1   ┆ 1.0    │
    │ 0.8       ┆ 1   ┆ 0   ┆ 0.5    │
    └───────────┴─────┴─────┴────────┘
    """
    call = self._start_call(
        "sweep", roles, average=average, classes=classes, assume_prevalence=assume_prevalence
    )
    operating_point = None if at is None else read_operating_point(at, swept=True)
    if operating_point:
        has_default_thresholds = options.is_integer(thresholds) and thresholds == DEFAULT_GRID
        if not has_default_thresholds:
            raise SchemaError("at= finds the thresholds, so it cannot be given them too. Drop one.")
        call = call.with_implied_average(metrics)
    slicing = call.slicing(by, every, period, totals)
    spec = call.metric_spec(metrics, ci, ci_method, zero_division)

    if operating_point:
        # Each slice finds one threshold for each of the targets.
        models = call.deciding_models(spec, slicing, Thresholding(at=operating_point))
    else:
        models = call.swept_models(thresholds)
    request = call.request(slicing, models, spec)
    return cast(FrameT, run_report(call, request, spec))
