"""`estimate`: what can be known of a count metric before all labels have come."""

from typing import Literal, Unpack, cast

import numpy as np
import polars as pl

from clframe._call.argument_types import (
    At,
    Average,
    By,
    Classes,
    Decision,
    Length,
    Metrics,
    ReferenceRows,
)
from clframe._call.assembly import assemble, stack_metrics
from clframe._call.metric_spec import MetricSpec
from clframe._call.start import FrameT, FrameWithRoles
from clframe._inference import notes, worst_case
from clframe._methods.estimate.calibration import Calibration
from clframe._methods.estimate.completion import Completion, sides
from clframe._methods.estimate.error_rates import ErrorRates
from clframe._methods.estimate.expected_labels import BinnedLabels, cluster_size
from clframe._methods.estimate.random_labels import RandomLabels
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

ASSUMPTIONS = ("calibration", "error_rates", "random_labels")
_FEWEST_LABELS = 30
"""Fewer do not stand as a random sample unless the user says so: they would allow any value."""
_ESTIMATE = ("estimate", "estimate_low", "estimate_high")

SCHEMA = Schema(
    "estimate",
    ("metric", "n", "n_unlabelled", "observed", "lowest", "highest", *_ESTIMATE, "notes"),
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
    ci: float = 0.95,
    average: Average = "binary",
    classes: Classes = None,
    **roles: Unpack[Roles],
) -> FrameT:
    """What could the missing labels make of a metric, and what is to be expected?

    The bounds hold whatever those labels turn out to be. The estimate rests on an assumption.

    Parameters
    ----------
    reference : pair of dates, column or frame
        The rows that the others are set against: from a start up to an end, of which one may be
        None; those where a Boolean column is true; or another frame of the same kind.
    assume : {"calibration", "error_rates", "random_labels"}, optional
        That a score means what it meant in the reference; that each class scores as it did there;
        or that the labelled rows are a random sample, which needs no reference. By default, with a
        reference, the estimate is the first of these that the data do not refute, and the interval
        spans all that they do not.
    by : column or list of columns, optional
        The keys to slice by. Each combination that occurs is a slice.
    every : str or timedelta, optional
        Calendar windows, such as "1d", "1w" or "1mo". It needs the role `time`.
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
    metrics : str or list of str, optional
        Metrics of the four counts.
    ci : float
        The confidence level of the estimate's interval.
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
        `class_label`, as far as they apply. Then `metric`, `n`, `n_unlabelled`, `observed`,
        `lowest` and `highest`; and with a reference or `assume`, `estimate`, `estimate_low` and
        `estimate_high`. Then `notes`.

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
    if reference is None and assumed in ASSUMPTIONS[:2]:
        raise SchemaError(
            f"assume={assumed!r} needs a reference to learn from. If some of these rows were drawn "
            "at random and labelled, pass `assume='random_labels'`."
        )
    call, slicing = (
        (call, call.slicing(by, every))
        if reference is None
        else call.with_reference(reference, by, every)
    )
    alpha = (1 - options.fraction(ci, "ci")) / 2
    spec = call.metric_spec(metrics)
    estimates = bool(slicing.reference or assumed)
    also: list[Statistic[object]] = [SCORED_ROWS, *[ScoreMoments()] * estimates]
    also += [BinnedLabels()] if slicing.reference else []
    # A score tells more than the prediction made from it.
    score_for = "estimate" if estimates and call.has_scores else None
    models = call.models(lambda own: deciding_model(own, slicing, thresholding, score_for))
    request = call.request(
        slicing,
        models,
        spec,
        extra_statistics=also,
        with_variance=estimates,
        labels_optional=not estimates,
    )
    return cast(FrameT, call.run(request, lambda summary: _table(summary, spec, alpha, assumed)))


@np.errstate(all="ignore")
def _table(whole: Summary, spec: MetricSpec, alpha: float, assumed: str | None) -> pl.DataFrame:
    has_reference = whole.plan.slicing.reference is not None
    summary = whole.select_rows(in_reference=False) if has_reference else whole
    cells, scored = summary.get(CONFUSION).cells, summary.get(SCORED_ROWS).get(CONFUSION).cells
    unlabelled = np.maximum(sides(scored) - sides(cells), 0)
    assumptions = _Assumptions(whole, summary, assumed) if has_reference or assumed else None
    # Nothing bounds what rows would add whose weight is not known.
    lacking, found = summary.unlabelled_sums, []
    without_weight = (
        lacking["missing_weight"] if summary.plan.weight and len(lacking) else 0 * lacking["n"]
    )
    is_unweighed = np.bincount(lacking.slice, without_weight, len(summary)) > 0
    for each in spec.requested:
        formula = values.as_formula(cast(Counts, summary.get(each.metric.statistic)), each.metric)
        of = Completion(cells, unlabelled, formula)
        observed = values.as_floats(summary, each.metric)
        lowest, highest = _bounds(summary, each.metric, of, observed)
        columns = {"observed": observed, "lowest": lowest, "highest": highest}
        columns["notes"] = notes.bits_per_slice(summary) | notes.bits_where(unlabelled=is_unweighed)
        if assumptions:
            value, low, high = assumptions.estimate(of, alpha)
            value = np.where(lowest == highest, lowest, value)
            limits = np.where(np.isnan(value), [value, lowest, highest], [value, low, high])
            limits = np.where(np.isnan(lowest), limits, np.clip(limits, lowest, highest))
            columns |= dict(zip(_ESTIMATE, limits, strict=True))
            columns["notes"] |= assumptions.notes * (unlabelled.sum(0) > 0)
        for name in columns.keys() - {"observed", "notes"}:
            columns[name] = np.where(is_unweighed, np.nan, columns[name])
        found.append(
            columns | {name: summary.row_counts[name].to_numpy() for name in ("n", "n_unlabelled")}
        )
    at, stacked = stack_metrics(len(summary), spec.requested, found)
    table = assemble(SCHEMA, summary.keys.result_columns(), at, (), **stacked)
    return table.filter(summary.n_all_rows[at] > 0) if has_reference else table


def _bounds(summary: Summary, metric: Metric, of: Completion, observed: Array) -> Array:
    lowest, highest = of.extremes(lightest=0 if summary.plan.weight else 1)
    if metric.is_custom:
        # A user's own formula has bounds only if it, too, is most extreme at the ends.
        low, high = of.on_a_grid()
        slack = 1e-9 * np.abs(highest - lowest) + 1e-12
        return np.where(
            (low < lowest - slack) | (high > highest + slack), np.nan, [lowest, highest]
        )
    # The baselines turn in between.
    missing = MissingWeights(of.rows[1], of.rows[0], *np.zeros((3, len(summary))))
    low, high = worst_case.bounds(summary, metric, observed, missing)
    return np.array([np.fmin(lowest, low), np.fmax(highest, high)])


class _Assumptions:
    """Those that are in question, and in each slice which of them the data refute."""

    def __init__(self, whole: Summary, summary: Summary, assumed: str | None) -> None:
        effect = cluster_size(summary, np.arange(len(summary)))
        random = RandomLabels(summary.get(ScoreMoments()), effect)
        self._methods: dict[str, Calibration | ErrorRates | RandomLabels] = {}
        self.notes = np.zeros(len(summary), np.uint32)
        self._could_be_random = ~random.is_refuted & (random.labels >= _FEWEST_LABELS)
        # Labels for positives alone are reports, such as chargebacks, and no sample.
        self._could_be_random &= random.has_negatives
        self._is_spanned = self._could_be_random.copy()
        if whole.plan.slicing.reference and assumed != "random_labels":
            binned, series = whole.get(BinnedLabels()), whole.keys.first_of_each_series()
            self._methods = {
                "calibration": Calibration(
                    binned, series, notes.slices_with_too_few_labels(summary)
                ),
                "error_rates": ErrorRates(binned, could_be_random=self._could_be_random),
            }
            self.notes |= notes.bits_where(unlabelled_reference=np.logical_or(*binned.lacks_labels))
        self._methods["random_labels"] = random
        self._refuted = {name: each.is_refuted for name, each in self._methods.items()}
        if isinstance(calibration := self._methods.get("calibration"), Calibration):
            # Labels in hand outrank a forecast.
            outranked = calibration.is_surprised & self._could_be_random
            self._refuted["calibration"] = calibration.is_refuted | outranked
            # So do all the alerts and a share of the rest, as far as the interval goes.
            self._is_spanned |= calibration.is_surprised & random.could_be_by_side
            self.notes |= notes.bits_where(surprising_labels=calibration.is_surprised)
        self._assumed = assumed
        named = ASSUMPTIONS if assumed is None else [assumed]
        self.notes |= notes.bits_where(**{f"refuted_{name}": self._refuted[name] for name in named})

    def estimate(self, of: Completion, alpha: float) -> Array:
        if self._assumed:
            return self._methods[self._assumed].estimate(of, alpha)
        found = np.array([each.estimate(of, alpha) for each in self._methods.values()])
        values = np.where(list(self._refuted.values()), np.nan, found[:, 0])
        values[-1, ~self._could_be_random] = np.nan
        value = np.take_along_axis(values, np.isnan(values).argmin(0)[None], 0)[0]
        # One that is only outranked may still hold, if one class gets its labels first.
        is_out = [*(each.is_refuted for each in self._methods.values())][:-1]
        is_out.append(~self._is_spanned)
        low, high = (np.where(is_out, np.nan, found[:, end]) for end in (1, 2))
        return np.array([value, np.fmin.reduce(low), np.fmax.reduce(high)])
