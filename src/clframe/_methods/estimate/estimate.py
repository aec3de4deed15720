"""`estimate`: what can be known of a count metric before all labels have come."""

from typing import cast

import numpy as np
import polars as pl

from clframe._call.assembly import assemble, by_metric
from clframe._call.call import Call
from clframe._call.metric_spec import MetricArguments, MetricSpec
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
from clframe._spec.models import deciding
from clframe._spec.schema import Schema
from clframe._spec.slices import SlicingArguments
from clframe._spec.thresholds import ThresholdArguments
from clframe._spec.types import Array, Table
from clframe._stats.confusion import CONFUSION
from clframe._stats.counts import Counts
from clframe._stats.missing_rows import Missing
from clframe._stats.populations import SCORED
from clframe._stats.summary import Statistic, Summary
from clframe.errors import SchemaError

ASSUMPTIONS = ("calibration", "error_rates", "random_labels")
_FEWEST_LABELS = 30
"""Fewer do not stand as a random sample unless the user says so: they would allow any value."""
_ESTIMATE = ("estimate", "estimate_low", "estimate_high")

SCHEMA = Schema(
    "estimate",
    ("metric", "n", "n_unlabelled", "observed", "lowest", "highest", *_ESTIMATE, "notes"),
    known_by=("metric", "observed", "lowest"),
)


def estimate(
    call: Call,
    reference: object,
    slices: SlicingArguments,
    threshold: ThresholdArguments,
    wanted: MetricArguments,
    assume: object = None,
) -> Table:
    """`Evaluation.estimate`, whose help ends with these sections.

    Parameters
    ----------
    assume : {"calibration", "error_rates", "random_labels"}, optional
        That a score means what it meant in the reference; that each class scores as it did
        there; or that the labelled rows are a random sample, which needs no reference. By
        default, with a reference, the estimate is the first of these that the data do not
        refute, and the interval spans all that they do not.
    metrics : str or list of str, optional
        Metrics of the four counts.
    ci : float
        The confidence level of the estimate's interval.

    Returns
    -------
    frame
        $keys
        Then `metric`, `n`, `n_unlabelled`, `observed`, `lowest` and `highest`; and
        with a reference or `assume`, `estimate`, `estimate_low` and `estimate_high`. Then
        `notes`.

    $raises

    Examples
    --------
    >>> df = pl.DataFrame({"y_true": [1, 0, None, None], "y_score": 0.9})
    >>> df.clf.estimate(metrics="precision").select("observed", "lowest", "highest").row(0)
    (0.5, 0.25, 0.75)
    """
    assumed = None if assume is None else options.choice(assume, "assume", ASSUMPTIONS)
    if reference is None and assumed in ASSUMPTIONS[:2]:
        raise SchemaError(
            f"assume={assumed!r} needs a reference to learn from. If some of these rows were drawn "
            "at random and labelled, pass `assume='random_labels'`."
        )
    call, slicing = (
        (call, call.slicing(slices)) if reference is None else call.against(reference, slices)
    )
    alpha = (1 - options.fraction(wanted.ci, "ci")) / 2
    spec = MetricArguments(wanted.metrics).resolve(call.metrics)
    estimates = bool(slicing.reference or assumed)
    also: list[Statistic[object]] = [SCORED, *[ScoreMoments()] * estimates]
    also += [BinnedLabels()] if slicing.reference else []
    # A score tells more than the prediction made from it.
    score_for = "estimate" if estimates and call.has_scores else None
    models = call.models(lambda own: deciding(own, slicing, threshold, score_for))
    request = call.request(
        slicing, models, spec, also=also, with_variance=estimates, labels_optional=not estimates
    )
    return call.run(request, lambda summary: _table(summary, spec, alpha, assumed))


@np.errstate(all="ignore")
def _table(whole: Summary, spec: MetricSpec, alpha: float, assumed: str | None) -> pl.DataFrame:
    has_reference = whole.plan.slicing.reference is not None
    summary = whole.only(reference=False) if has_reference else whole
    cells, scored = summary.of(CONFUSION).cells, summary.of(SCORED).of(CONFUSION).cells
    unlabelled = np.maximum(sides(scored) - sides(cells), 0)
    assumptions = _Assumptions(whole, summary, assumed) if has_reference or assumed else None
    # Nothing bounds what rows would add whose weight is not known.
    lacking, found = summary.unlabelled_sums, []
    without_weight = (
        lacking["missing_weight"] if summary.plan.weight and len(lacking) else 0 * lacking["n"]
    )
    is_unweighed = np.bincount(lacking.slice, without_weight, len(summary)) > 0
    for each in spec.asked:
        formula = values.as_formula(cast(Counts, summary.of(each.metric.statistic)), each.metric)
        of = Completion(cells, unlabelled, formula)
        observed = values.as_floats(summary, each.metric)
        lowest, highest = _bounds(summary, each.metric, of, observed)
        columns = {"observed": observed, "lowest": lowest, "highest": highest}
        columns["notes"] = notes.of_slices(summary) | notes.as_bits(unlabelled=is_unweighed)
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
    at, stacked = by_metric(len(summary), spec.asked, found)
    table = assemble(SCHEMA, summary.keys.shown(), at, (), **stacked)
    return table.filter(summary.all_rows[at] > 0) if has_reference else table


def _bounds(summary: Summary, metric: Metric, of: Completion, observed: Array) -> Array:
    lowest, highest = of.extremes(lightest=0 if summary.plan.weight else 1)
    if metric.is_own:
        # A user's own formula has bounds only if it, too, is most extreme at the ends.
        low, high = of.on_a_grid()
        slack = 1e-9 * np.abs(highest - lowest) + 1e-12
        return np.where(
            (low < lowest - slack) | (high > highest + slack), np.nan, [lowest, highest]
        )
    # The baselines turn in between.
    missing = Missing(of.rows[1], of.rows[0], *np.zeros((3, len(summary))))
    low, high = worst_case.bounds(summary, metric, observed, missing)
    return np.array([np.fmin(lowest, low), np.fmax(highest, high)])


class _Assumptions:
    """Those that are in question, and in each slice which of them the data refute."""

    def __init__(self, whole: Summary, summary: Summary, assumed: str | None) -> None:
        effect = cluster_size(summary, np.arange(len(summary)))
        random = RandomLabels(summary.of(ScoreMoments()), effect)
        self._methods: dict[str, Calibration | ErrorRates | RandomLabels] = {}
        self.notes = np.zeros(len(summary), np.uint32)
        self._could_be_random = ~random.is_refuted & (random.labels >= _FEWEST_LABELS)
        # Labels for positives alone are reports, such as chargebacks, and no sample.
        self._could_be_random &= random.has_negatives
        self._is_spanned = self._could_be_random.copy()
        if whole.plan.slicing.reference and assumed != "random_labels":
            binned, series = whole.of(BinnedLabels()), whole.keys.first_of_each_series()
            self._methods = {
                "calibration": Calibration(binned, series, notes.of_rows(summary)),
                "error_rates": ErrorRates(binned, could_be_random=self._could_be_random),
            }
            self.notes |= notes.as_bits(unlabelled_reference=np.logical_or(*binned.lacks_labels))
        self._methods["random_labels"] = random
        self._refuted = {name: each.is_refuted for name, each in self._methods.items()}
        if isinstance(calibration := self._methods.get("calibration"), Calibration):
            # Labels in hand outrank a forecast.
            outranked = calibration.is_surprised & self._could_be_random
            self._refuted["calibration"] = calibration.is_refuted | outranked
            # So do all the alerts and a share of the rest, as far as the interval goes.
            self._is_spanned |= calibration.is_surprised & random.could_be_by_side
            self.notes |= notes.as_bits(surprising_labels=calibration.is_surprised)
        self._assumed = assumed
        named = ASSUMPTIONS if assumed is None else [assumed]
        self.notes |= notes.as_bits(**{f"refuted_{name}": self._refuted[name] for name in named})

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
