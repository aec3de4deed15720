"""The method `estimate`: what can be known of a metric before all labels have come.

The metric must be a function of the four counts tp, fp, fn and tn, also called the *cells*. An
*alert* is a row that is predicted positive.

`estimate` is attached to `Evaluation` as a method, so its `self` is the evaluation.

For each slice, which is one group of rows in one time window, it gives up to three things. The
*observed* value is that of the labelled rows. The *bounds* hold whatever the missing labels turn
out to be. The *estimate*, with its interval, rests on an assumption about those labels.
"""

from functools import partial
from typing import Literal, NamedTuple, Unpack, cast

import numpy as np
import polars as pl

from clframe._call.argument_types import (
    At,
    Average,
    By,
    Classes,
    Decision,
    Length,
    Level,
    Metrics,
    ReferenceRows,
)
from clframe._call.assembly import assemble, stack_metrics
from clframe._call.metric_spec import MetricSpec
from clframe._call.start import FrameT, FrameWithRoles
from clframe._inference import notes, worst_case
from clframe._methods.estimate.assumptions import ASSUMPTIONS, Assumptions
from clframe._methods.estimate.completion import Completion, weight_by_side
from clframe._methods.estimate.expected_labels import BinnedLabels
from clframe._methods.estimate.score_moments import ScoreMoments
from clframe._metrics import values
from clframe._metrics.metric import Metric
from clframe._spec import options
from clframe._spec.models import deciding_model
from clframe._spec.roles import Roles
from clframe._spec.schema import Schema
from clframe._spec.types import Array
from clframe._stats.confusion import CONFUSION
from clframe._stats.counts import Counts
from clframe._stats.missing_rows import MissingWeights
from clframe._stats.populations import SCORED_ROWS
from clframe._stats.summary import Statistic, Summary
from clframe.errors import SchemaError

SCHEMA = Schema(
    "estimate",
    (
        "metric",
        "n",
        "n_unlabelled",
        "observed",
        "lowest",
        "highest",
        "estimate",
        "estimate_low",
        "estimate_high",
        "notes",
        "assumes",
    ),
    identifying_columns=("metric", "observed", "lowest"),
)


def estimate(
    self: FrameWithRoles[FrameT],
    reference: ReferenceRows = None,
    *,
    assume: Literal["calibration", "error_rates", "random_labels"] | None = None,
    by: By = None,
    every: Length = None,
    threshold: Decision = None,
    default_threshold: float | None = None,
    at: At = None,
    metrics: Metrics = None,
    ci: Level = 0.95,
    average: Average = "binary",
    classes: Classes = None,
    **roles: Unpack[Roles],
) -> FrameT:
    """What will each metric probably be once the missing labels have come?

    The bounds hold whatever those labels turn out to be. The estimate rests on an assumption.
    Both are for one class at a time, so `average` must be "binary" or "per_class".

    Parameters
    ----------
    reference : pair of dates, column or frame
        The rows that the others are compared with. A pair of dates runs from the first up to but
        not including the second, and one of them may be None. A Boolean column selects the rows
        where it is true. A frame must be of the same kind as this one.
    assume : {"calibration", "error_rates", "random_labels"}, optional
        "calibration" assumes that a score means what it meant in the reference, and "error_rates"
        that each class scores as it did there. "random_labels" assumes that the labelled rows are a
        random sample, and needs no reference. By default, given a reference, the estimate uses the
        first of these that the data do not refute, and the interval covers all that are not
        refuted. If only "error_rates" is left, recall, the false positive rate and the metrics that
        follow from those two get no estimate, since it assumes them.
    by : column or list of columns, optional
        The keys to slice by. Each combination that occurs is a slice.
    every : str or timedelta, optional
        Calendar windows, such as "day", "week", "month" or "6h". It needs the role `time`.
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
    metrics : str or list of str, optional
        The metrics, which must follow from the four counts `tp`, `fp`, `fn` and `tn`.
    ci : float
        The confidence level of the estimate's interval.
    average : {"binary", "per_class"}
        For more than two classes, "per_class" sets each class against the rest.
    classes : list, optional
        The classes to show or to average over, if not all.
    **roles
        What the columns mean, for this call alone: `y_true`, `y_score`, `time` and the others that
        `Evaluation` describes.

    Returns
    -------
    frame
        The slice's `grouped_by`, `model_column`, keys, `window_start`, `window_end` and
        `class_label`, as far as they apply. Then `metric`, `n`, `n_unlabelled`, `observed`,
        `lowest` and `highest`; and with a reference or `assume`, `estimate`, `estimate_low` and
        `estimate_high`. Then `notes`, and beside an estimate `assumes`: the assumption that it
        rests on, or null if there is no estimate or it needs no assumption.

    Raises
    ------
    SchemaError
        At the call, for a wrong argument, column or type.
    DataError
        When the query runs, for a wrong value.

    Examples
    --------
    >>> df = pl.DataFrame({"y_true": [1, 0, None, None], "y_score": 0.9})
    >>> df.clf.estimate(metrics="precision").select("observed", "lowest", "highest").row(0)
    (0.5, 0.25, 0.75)
    """
    call = self._start_call("estimate", roles, average=average, classes=classes)
    thresholding = self._thresholding(roles, threshold, default_threshold, at)
    assumed = None if assume is None else options.choice(assume, "assume", ASSUMPTIONS)
    if reference is None and assumed in ("calibration", "error_rates"):
        raise SchemaError(
            f"assume={assumed!r} needs a reference to learn from. If some of these rows were drawn "
            "at random and labelled, pass `assume='random_labels'`."
        )
    if reference is None:
        slicing = call.slicing(by, every)
    else:
        call, slicing = call.with_reference(reference, by, every)
    alpha = (1 - options.fraction(ci, "ci")) / 2
    spec = call.metric_spec(metrics)

    gives_estimate = bool(slicing.reference or assumed)
    statistics: list[Statistic[object]] = [SCORED_ROWS]
    if gives_estimate:
        statistics.append(ScoreMoments())
    if slicing.reference:
        statistics.append(BinnedLabels())
    # A score tells more than the prediction made from it, so it is read even if `y_pred` decides.
    # `score_for` is the name of what needs the score, or None if nothing does.
    score_for = "estimate" if gives_estimate and call.has_scores else None
    models = call.models(lambda columns: deciding_model(columns, slicing, thresholding, score_for))
    request = call.request(
        slicing,
        models,
        spec,
        extra_statistics=statistics,
        with_variance=gives_estimate,
        labels_optional=not gives_estimate,
    )
    tabulate = partial(_tabulate, spec=spec, alpha=alpha, assumed=assumed)
    return cast(FrameT, call.run(request, tabulate))


@np.errstate(all="ignore")
def _tabulate(
    with_reference: Summary, spec: MetricSpec, alpha: float, assumed: str | None
) -> pl.DataFrame:
    """Return a row for each metric and each slice that has rows outside the reference.

    `with_reference` holds the sums of all rows, those of any reference included. `alpha` is the
    probability beyond each end of the estimate's interval.
    """
    summary = _outside_reference(with_reference)
    # Where no label is missing, every figure is the observed value. Only the rest takes work.
    lacks_labels = _unlabelled_by_side(summary).sum(axis=0) > 0
    is_needed = _is_needed_to_estimate(with_reference, lacks_labels)
    figures_by_metric, assumption_bits = _bound_and_estimate(
        with_reference.subset(is_needed), spec, alpha, assumed
    )

    def where_labels_lack(of_needed_slices: Array, otherwise: Array) -> Array:
        column = otherwise.copy()
        column[lacks_labels] = of_needed_slices[lacks_labels[is_needed]]
        return column

    has_unknown_weights = _has_unknown_weights(summary)
    # A slice's notes are the bits of one integer, until the table is assembled.
    note_bits = notes.bits_per_slice(summary) | notes.bits_where(unlabelled=has_unknown_weights)
    note_bits |= where_labels_lack(assumption_bits, np.zeros_like(note_bits))
    slice_columns = {
        "n": summary.row_counts["n"].to_numpy(),
        "n_unlabelled": summary.row_counts["n_unlabelled"].to_numpy(),
        "notes": note_bits,
    }

    columns_by_metric = []
    for requested, (figures, assumption) in zip(spec.requested, figures_by_metric, strict=True):
        observed = values.as_floats(summary, requested.metric)
        # A row of unknown weight could move the metric by any amount, so its slice gets no figures.
        columns = {
            name: np.where(has_unknown_weights, np.nan, where_labels_lack(figure, observed))
            for name, figure in figures.items()
        }
        if assumption is not None:
            is_known = columns["lowest"] == columns["highest"]
            rests_on_assumption = np.isfinite(columns["estimate"]) & ~is_known
            assumption = where_labels_lack(assumption, np.full(len(summary), "", object))
            columns["assumes"] = np.where(rests_on_assumption, assumption, "")
        columns_by_metric.append(columns | {"observed": observed} | slice_columns)

    shown = np.flatnonzero(summary.n_all_rows > 0) if summary.plan.slicing.reference else None
    n_shown = len(summary if shown is None else shown)
    row_slices, stacked = stack_metrics(n_shown, spec.requested, columns_by_metric, shown)
    if "assumes" in stacked:
        stacked["assumes"] = stacked["assumes"].replace("", None)
    return assemble(SCHEMA, summary.keys.result_columns(), row_slices, (), **stacked)


def _outside_reference(summary: Summary) -> Summary:
    """Return the same slices without the rows of the reference, if there is one."""
    return summary.select_rows(in_reference=False) if summary.plan.slicing.reference else summary


def _unlabelled_by_side(summary: Summary) -> Array:
    """Return the unlabelled predicted negatives and the unlabelled alerts, as `(2, n_slices)`."""
    labelled = weight_by_side(summary.get(CONFUSION).cells)
    scored = weight_by_side(summary.get(SCORED_ROWS).get(CONFUSION).cells)
    return np.asarray(np.maximum(scored - labelled, 0))


def _is_needed_to_estimate(with_reference: Summary, lacks_labels: Array) -> Array:
    """Return whether each slice lacks labels, or has reference rows for a slice that does."""
    if not with_reference.plan.slicing.reference:
        return lacks_labels
    series = with_reference.keys.first_of_each_series()
    has_reference_rows = with_reference.select_rows(in_reference=True).n_all_rows > 0
    return np.asarray(lacks_labels | (has_reference_rows & np.isin(series, series[lacks_labels])))


class _Figures(NamedTuple):
    """What can be said of one metric in each slice, beyond its observed value."""

    columns: dict[str, Array]
    """The bounds and, if there is an assumption to rest on, the estimate with its interval."""
    assumption: Array | None
    """The name of the assumption behind each estimate."""


def _bound_and_estimate(
    with_reference: Summary, spec: MetricSpec, alpha: float, assumed: str | None
) -> tuple[list[_Figures], Array]:
    """Return the figures of each metric, and the bits of each slice's notes on the assumptions."""
    summary = _outside_reference(with_reference)
    unlabelled = _unlabelled_by_side(summary)
    assumptions = None
    if with_reference.plan.slicing.reference or assumed:
        assumptions = Assumptions(with_reference, summary, assumed)

    figures_by_metric = []
    for metric in spec.metrics:
        formula = values.as_formula(cast(Counts, summary.get(metric.statistic)), metric)
        # This gives the metric for any number of positives among the unlabelled rows.
        completion = Completion(summary.get(CONFUSION).cells, unlabelled, formula)
        observed = values.as_floats(summary, metric)
        lowest, highest = _worst_case_bounds(summary, metric, completion, observed)
        columns = {"lowest": lowest, "highest": highest}
        assumption = None
        if assumptions:
            value_and_interval, assumption = assumptions.estimate(completion, alpha)
            columns |= _estimate_columns(value_and_interval, lowest, highest)
        figures_by_metric.append(_Figures(columns, assumption))
    note_bits = assumptions.note_bits if assumptions else np.zeros(len(summary), np.uint32)
    return figures_by_metric, note_bits


def _has_unknown_weights(summary: Summary) -> Array:
    """Return for each slice whether some unlabelled row lacks its sample weight."""
    unlabelled = summary.unlabelled_sums
    if not (summary.plan.weight and len(unlabelled)):
        return np.zeros(len(summary), bool)
    return np.bincount(unlabelled.slice, unlabelled["missing_weight"], len(summary)) > 0


def _worst_case_bounds(
    summary: Summary, metric: Metric, completion: Completion, observed: Array
) -> Array:
    """Return the lowest and highest value that the missing labels allow, as `(2, n_slices)`.

    Most metrics are extreme at the *ends*, where none or all of the unlabelled alerts are positive,
    and likewise none or all of the other unlabelled rows. NaN means that no bounds are known.
    """
    lowest, highest = completion.range_at_ends(is_weighted=bool(summary.plan.weight))
    if metric.is_custom:
        # A user's own formula gets bounds only if no point of a grid goes beyond the ends.
        grid_low, grid_high = completion.range_on_grid()
        tolerance = 1e-9 * np.abs(highest - lowest) + 1e-12
        exceeds_ends = (grid_low < lowest - tolerance) | (grid_high > highest + tolerance)
        return np.where(exceeds_ends, np.nan, [lowest, highest])
    # The share of the larger class is lowest between the ends, where the classes are even.
    # `worst_case.bounds` allows for that, so the wider of the two ranges is returned.
    non_alerts, alerts = completion.unlabelled
    nothing = np.zeros(len(summary))
    missing = MissingWeights(
        alerts=alerts, non_alerts=non_alerts, positives=nothing, negatives=nothing, anywhere=nothing
    )
    low, high = worst_case.bounds(summary, metric, observed, missing)
    return np.array([np.fmin(lowest, low), np.fmax(highest, high)])


def _estimate_columns(value_and_interval: Array, lowest: Array, highest: Array) -> dict[str, Array]:
    """Return the three columns of an estimate and its interval, held within the bounds.

    `value_and_interval` has shape `(3, n_slices)`. Where the bounds are NaN, nothing is clipped.
    """
    value, low, high = value_and_interval
    # Where the bounds meet, the value is known without any assumption.
    value = np.where(lowest == highest, lowest, value)
    # Without an estimate, the bounds are all the interval that there is.
    figures = np.where(np.isnan(value), [value, lowest, highest], [value, low, high])
    value, low, high = np.where(np.isnan(lowest), figures, np.clip(figures, lowest, highest))
    return {"estimate": value, "estimate_low": low, "estimate_high": high}
