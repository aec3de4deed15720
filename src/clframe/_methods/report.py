"""`report`: how does the model do in each slice?"""

from typing import Unpack, cast

from clframe._call.argument_types import (
    At,
    Average,
    By,
    CiMethod,
    Classes,
    Decision,
    Length,
    Metrics,
    Rate,
)
from clframe._call.report_table import run_report
from clframe._call.start import FrameT, FrameWithRoles
from clframe._spec.roles import Roles


def report(
    self: FrameWithRoles[FrameT],
    *,
    by: By = None,
    every: Length = None,
    period: Length = None,
    totals: bool = False,
    threshold: Decision = None,
    default_threshold: float | None = None,
    at: At = None,
    metrics: Metrics = None,
    ci: float | None = None,
    ci_method: CiMethod = "auto",
    assume_prevalence: Rate = None,
    zero_division: float | None = None,
    average: Average = "binary",
    classes: Classes = None,
    **roles: Unpack[Roles],
) -> FrameT:
    """How does the model do in each slice? The frame may also be a saved report or sweep.

    Parameters
    ----------
    by : column or list of columns, optional
        The keys to slice by. Each combination that occurs is a slice.
    every : str or timedelta, optional
        Calendar windows, such as "1d", "1w" or "1mo". It needs the role `time`.
    period : str or timedelta, optional
        Makes each window a trailing one of this length, such as "28d": a whole number of `every`.
    totals : bool
        Add pooled rows for each key alone and for the whole, named in `grouped_by`.
    threshold : float, column, frame or dict, optional
        A row alerts when its score is at or above this. A frame is a policy, as `pick_threshold`
        gives, and a dict has one for each class. Without it `y_pred` decides, or else a threshold
        of 0.5.
    default_threshold : float, optional
        For the rows to which a policy or a column gives none.
    at : dict, optional
        An operating point in place of `threshold`, met in each slice: one of "fpr", "specificity",
        "recall", "fnr", "total_alerts" and "total_alert_rate", with its value, as in `{"fpr":
        0.01}`.
    metrics : str, expression or list of them, optional
        Names from `list_metrics`, or aliased polars expressions over `tp`, `fp`, `fn` and `tn`. By
        default, the first ten of that list.
    ci : float, optional
        A confidence level, such as 0.95. It adds `<metric>_low` and `<metric>_high`.
    ci_method : {"auto", "exact", "delong"}
        "exact" gives Clopper and Pearson's limits for proportions, and "delong" DeLong's for ROC
        AUC.
    assume_prevalence : float, column or dict, optional
        Restate each slice for this base rate. A dict has one for each class.
    zero_division : float, optional
        What to show in place of null for an undefined metric.
    average : {"binary", "per_class", "macro", "weighted", "micro"}
        For more than two classes: a row for each class against the rest, or one for all of them.
    classes : list, optional
        The classes to show or to average over, if not all.
    **roles
        What the columns mean, for this call alone: `y_true`, `y_score`, `time` and the others that
        `Evaluation` describes.

    Returns
    -------
    frame
        The slice's `grouped_by`, `model_column`, keys, `window_start`, `window_end` and
        `class_label`, as far as they apply. Then `threshold`, if one number decides; the rows that
        count, `n` and `n_positive`, and those that do not, `n_unlabelled` and `n_unscored`; `tp`,
        `fp`, `fn` and `tn`; `design`, unless the rows are plain; `notes` on what to distrust; and
        the metrics, null where undefined.

    Raises
    ------
    SchemaError
        At the call, for a wrong argument, column or type.
    DataError
        When the query runs, for a wrong value.

    References
    ----------
    Wilson (1927), Journal of the American Statistical Association 22, 209.
    Newcombe (2006), Statistics in Medicine 25, 559.

    Examples
    --------
    >>> df = pl.DataFrame({"y_true": [1, 1, 0, 0], "y_score": [0.9, 0.4, 0.2, 0.1]})
    >>> df.clf.report().select("tp", "fp", "fn", "tn", "recall")
    shape: (1, 5)
    ┌─────┬─────┬─────┬─────┬────────┐
    │ tp  ┆ fp  ┆ fn  ┆ tn  ┆ recall │
    │ --- ┆ --- ┆ --- ┆ --- ┆ ---    │
    │ i64 ┆ i64 ┆ i64 ┆ i64 ┆ f64    │
    ╞═════╪═════╪═════╪═════╪════════╡
    │ 1   ┆ 0   ┆ 1   ┆ 2   ┆ 0.5    │
    └─────┴─────┴─────┴─────┴────────┘
    """
    call = self._start_call(
        "report", roles, average=average, classes=classes, assume_prevalence=assume_prevalence
    )
    thresholding = self._thresholding(roles, threshold, default_threshold, at)
    call = call.with_implied_average(metrics)
    slicing, spec = (
        call.slicing(by, every, period, totals),
        call.metric_spec(metrics, ci, ci_method, zero_division),
    )
    request = call.request(slicing, call.deciding_models(spec, slicing, thresholding), spec)
    return cast(FrameT, run_report(call, request, spec))
