"""The method `report`, which gives the counts and the metrics of each slice (group of rows).

The public function's `self` is the evaluation: evaluation.py attaches it to that class as a method.

This is the simplest method, and the one to copy for a new one. Each has the same three stages:

1. Read the arguments. A `Call` checks them against the frame's columns, so that a mistake raises
   `SchemaError` at once, before any row is read.
2. Make a `Request`, which names all that one scan of the rows must add up.
3. Run it. The scan gives a `Summary`, which holds those sums for a batch of slices, and a function
   of the method's own turns each summary into rows of the result. Here `run_report` supplies that
   function. For a method that has its own, see `_tabulate` in calibration.py.

A new method also needs an entry in `METHODS`, in _call/capabilities.py, which says what it accepts,
and a line in evaluation.py. CONTRIBUTING.md lists all the steps.
"""

from typing import Unpack, cast

from clframe._call.argument_types import (
    At,
    Average,
    By,
    CiMethod,
    Classes,
    Decision,
    Length,
    Level,
    Metrics,
    Rate,
)
from clframe._call.report_table import run_report
from clframe._call.start import FrameT, FrameWithRoles
from clframe._spec.roles import Roles


def report(
    self: FrameWithRoles[FrameT],
    by: By = None,
    *,
    every: Length = None,
    period: Length = None,
    totals: bool = False,
    threshold: Decision = None,
    default_threshold: float | None = None,
    at: At = None,
    metrics: Metrics = None,
    ci: Level | None = None,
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
        Calendar windows, such as "day", "week", "month" or "6h". It needs the role `time`.
    period : str or timedelta, optional
        The length of a trailing window that ends with each step of `every`, such as "28d". It must
        be a whole number of those steps.
    totals : bool
        Whether to add rows for each key alone and for the whole frame. The column `grouped_by` then
        says which is which.
    threshold : float, column, frame or dict, optional
        A row alerts when its score is at or above this. It may also be a policy, which is a table
        of thresholds such as `pick_threshold` returns. A dict gives a threshold for each class or,
        with two classes, for each value of the one key in `by`. By default `y_pred` decides if
        there is one, and otherwise the threshold is 0.5.
    default_threshold : float, optional
        The threshold for rows that a policy or a column of thresholds does not cover.
    at : dict, optional
        A target from which each slice's threshold is found, as in `{"fpr": 0.01}`. The metric may
        be "fpr", "specificity", "recall", "fnr", "total_alerts" or "total_alert_rate".
    metrics : str, expression or list of them, optional
        Names from `list_metrics`, or aliased polars expressions over `tp`, `fp`, `fn` and `tn`. By
        default, the first ten of that list. "all" is every metric that the roles allow.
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
        One row for each slice, with these columns in this order:

        - `grouped_by`, `model_column`, the keys, `window_start`, `window_end` and `class_label`
          name the slice, as far as they apply.
        - `threshold` is there if all rows of a slice have the same one.
        - `n` and `n_positive` count the rows that are evaluated, and `n_unlabelled` and
          `n_unscored` those that are left out.
        - `tp`, `fp`, `fn` and `tn` are the confusion counts.
        - `design` says whether the rows are weighted, clustered and so on. Plain rows have none.
        - `notes` says what to distrust.
        - The metrics come last, and are null where they are undefined.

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
    # Read the arguments. The call finds the columns that play each role, such as the label.
    call = self._start_call(
        "report", roles, average=average, classes=classes, assume_prevalence=assume_prevalence
    )
    # This says how scores become alerts. It falls back on the evaluation's own threshold, if any.
    thresholding = self._thresholding(roles, threshold, default_threshold, at)
    # With several classes, a metric such as accuracy works without the user naming an average.
    call = call.with_implied_average(metrics)
    slicing = call.slicing(by, every, period, totals)
    spec = call.metric_spec(metrics, ci, ci_method, zero_division)

    # Say what the scan must add up. A model is a score or prediction column with its decision rule.
    models = call.deciding_models(spec, slicing, thresholding)
    request = call.request(slicing, models, spec)

    # Run the request. The table is of the same kind as the frame, so a lazy one is not read yet.
    table = run_report(call, request, spec)
    return cast(FrameT, table)
