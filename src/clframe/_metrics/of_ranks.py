"""Metrics of how the scores rank the rows. A new one is one more entry in `METRICS`."""

from dataclasses import replace
from types import ModuleType

import numpy as np
import polars as pl

from clframe._metrics.metric import Estimate, Inference, Interval, Metric
from clframe._metrics.uncertainty import proportions, scores
from clframe._spec.types import AnyExpr, Array
from clframe._stats.curve import CURVE, CurveSums, Steps
from clframe._stats.influence import INFLUENCE
from clframe._stats.ordering import sums_before
from clframe._stats.summary import Summary
from clframe.errors import SchemaError


def _pairs(steps: Steps[AnyExpr], ns: ModuleType) -> dict[str, AnyExpr]:
    above = steps.fp - steps.negatives_here / 2
    return {
        "ordered_pairs": steps.positives_here * (steps.negatives - above),
        "inverted_pairs": steps.positives_here * above,
    }


def _placement_gradient(summary: Summary) -> Array:
    curve = summary.of(CURVE)
    return _by_class(summary, *curve.placements())


def _by_class(summary: Summary, of_positive: Array, of_negative: Array) -> Array:
    """The gradient, from what a positive and a negative in each step add to their class's mean."""
    step = summary.of(CURVE).step_of_each_row
    values = np.where(summary.rows.positive, of_positive[step], of_negative[step])
    return summary.of(INFLUENCE).of_class_mean(values)


def _auc_interval(auc: Estimate) -> Interval:
    method = scores.delong if auc.method == "delong" else scores.newcombe
    return method(auc.value, auc.variance, auc.sample, auc.alpha)


ROC_AUC = Metric(
    "roc_auc",
    "Chance that a positive outranks a negative; a tie counts half",
    pl.col("ordered_pairs") / (pl.col("ordered_pairs") + pl.col("inverted_pairs")),
    "higher",
    aliases=("auc", "auroc", "roc_auc_score"),
    statistic=CurveSums.of(_pairs),
    inference=Inference(
        _placement_gradient,
        _auc_interval,
        within_class=True,
        of_missed_positive=0.5,
        is_normal=True,
    ),
    chance=0.5,
    title="ROC AUC",
)


def _precisions(steps: Steps[AnyExpr], ns: ModuleType) -> dict[str, AnyExpr]:
    here, alerts = steps.positives_here, steps.tp + steps.fp * steps.negative_scale
    return {
        "ranked_positives": ns.when(steps.negative_scale > 0).then(here),
        "precision_sum": ns.when(here > 0).then(here * (steps.tp / alerts)),
    }


def _precision_gradient(summary: Summary) -> Array:
    curve = summary.of(CURVE)
    steps, step, positives = curve.steps, curve.step_of_each_row, summary.class_totals[1]
    here, tp, fp = steps.positives_here, steps.tp, steps.fp * steps.negative_scale

    def at_or_below(values: Array) -> Array:
        return np.asarray(sums_before(values, curve.steps_per_slice) + values)

    shared, precision = here / (tp + fp) ** 2, tp / (tp + fp)
    value = curve.per_slice(here * precision) / positives
    of_positive = precision - value[curve.slice] + at_or_below(shared * fp)
    of_negative = -steps.negative_scale * at_or_below(shared * tp)
    gradient = np.where(summary.rows.positive, of_positive[step], of_negative[step])
    return np.asarray(gradient / positives[summary.rows.slice])


def _precision_lost_to_unseen(summary: Summary, negatives: float) -> Array:
    """The average precision that so many more sampled negatives at the top would cost."""
    curve = summary.of(CURVE)
    steps, typical = curve.steps, np.nan_to_num(summary.of(INFLUENCE).row_weight[0])
    now, then = (
        steps.tp / (steps.tp + (steps.fp + more) * steps.negative_scale)
        for more in (0, negatives * typical[curve.slice])
    )
    return np.asarray(
        curve.per_slice(steps.positives_here * (now - then)) / summary.class_totals[1]
    )


def _precision_interval(of: Estimate) -> Interval:
    # A little over one unseen negative at 95% is what keeps down-sampled rows covered.
    unseen = _precision_lost_to_unseen(of.summary, -np.log(2 * of.alpha) / 2.6)
    return scores.average_precision(of.value, of.variance, of.sample, unseen, of.alpha)


def _one_heavy_negative(first: Summary, second: Summary) -> Array:
    """Near the top, one moves average precision by far more than its gradient says."""
    negative, positive = first.of(INFLUENCE).row_weight
    lost = (_precision_lost_to_unseen(first, 1) + _precision_lost_to_unseen(second, 1)) / 2
    return np.asarray(np.fmax(1 - positive / negative, 0) * lost**2 / 8)


def _gaps(steps: Steps[AnyExpr], ns: ModuleType) -> dict[str, AnyExpr]:
    gap = (steps.tp * steps.negatives - steps.fp * steps.positives).abs()
    pairs = steps.positives * steps.negatives
    return {"widest_gap": ns.when(pairs > 0).then(gap / pairs)}


def _gap_gradient(summary: Summary) -> Array:
    curve, gap = summary.of(CURVE), pl.col("gap")
    steps, widest = curve.steps, gap.fill_nan(0).abs().arg_max()
    gaps = {"slice": curve.slice, "gap": steps.tp / steps.positives - steps.fp / steps.negatives}
    from_widest = (pl.int_range(pl.len()) >= widest) * gap.get(widest).sign()
    side = pl.DataFrame(gaps).select(from_widest.over("slice")).to_series().to_numpy()
    return _by_class(summary, side, -side)


def _partial_auc(limit: str) -> Metric:
    """McClish (1989) scales the area so that chance is 0.5 and a perfect model is 1."""
    top, area = float(limit), f"area_up_to_{limit.replace('.', '_')}"
    if top > 1:
        raise SchemaError(
            f"partial_auc_{limit} names a false positive rate over 1. "
            "For 10%, ask for partial_auc_0.1."
        )

    def areas(steps: Steps[AnyExpr], ns: ModuleType) -> dict[str, AnyExpr]:
        # In negatives across and positives up. Tied rows make a diagonal, cut off at the limit.
        room = steps.negatives * top - (steps.fp - steps.negatives_here)
        width = ns.when(room < steps.negatives_here).then(room).otherwise(steps.negatives_here)
        rise = ns.when(width > 0).then(steps.positives_here * width / steps.negatives_here)
        pairs = steps.positives * steps.negatives
        below = width * (steps.tp - steps.positives_here + rise / 2)
        return {area: ns.when(pairs > 0).then(below / pairs), f"pairs_{area}": pairs}

    def gradient(summary: Summary) -> Array:
        curve = summary.of(CURVE)
        steps = curve.steps
        across, up = steps.negatives_here / steps.negatives, steps.positives_here / steps.positives
        room = np.maximum(top - (steps.fp / steps.negatives - across), 0)
        within = np.where(across > 0, np.minimum(room / across, 1), room > 0)
        recall_at_limit = curve.per_slice(up * within)[curve.slice]
        recall = steps.tp / steps.positives - up * (1 - within / 2)
        of_positive = within * (room - within * across / 2)
        return _by_class(summary, of_positive, within * (recall - recall_at_limit)) / top

    def interval(of: Estimate) -> Interval:
        # Wilson's at the size that gives this variance, but no surer than the positives are.
        size = np.fmin(
            of.value * (1 - of.value) / of.variance,
            1.5 * (of.sample.class_rows / of.sample.run_length)[1],
        )
        size = np.where(size > 0, size, np.fmin(*(of.sample.class_units * [[top], [1]])))
        return proportions.wilson_on_clusters(of.value, size, of.sample.clusters, of.alpha)

    mean_recall = Metric(
        "",
        "",
        pl.when(pl.col(f"pairs_{area}") > 0).then(pl.col(area).clip(0, top) / top),
        "higher",
        statistic=CurveSums.of(areas),
        inference=Inference(gradient, interval, within_class=True, of_missed_positive=0),
        chance=top / 2,
    )
    scaled = mean_recall.rescaled(
        f"partial_auc_{limit}",
        "ROC AUC up to that false positive rate, on McClish's scale. Any rate works",
        1 / (2 - top),
        (1 - top) / (2 - top),
    )
    return replace(scaled, family=("partial_auc_{}", _partial_auc), title=f"Partial AUC to {limit}")


def _crossing(steps: Steps[AnyExpr], ns: ModuleType) -> dict[str, AnyExpr]:
    """The false positive rate up to which, within each step, it stays under the miss rate."""
    has_both = (steps.positives > 0) & (steps.negatives > 0)
    positives, negatives = (ns.when(has_both).then(n) for n in (steps.positives, steps.negatives))
    across, up = steps.negatives_here / negatives, steps.positives_here / positives
    before = steps.fp / negatives - across
    gap = 1 - (steps.tp / positives - up) - before
    within = ns.when(gap < across + up).then(gap / (across + up)).otherwise(1.0)
    return {"crossing": ns.when(gap > 0).then(before + within * across)}


def _crossing_gradient(summary: Summary) -> Array:
    curve = summary.of(CURVE)
    steps, units = curve.steps, np.fmin(*summary.of(INFLUENCE).class_rows)
    across, up = steps.negatives_here / steps.negatives, steps.positives_here / steps.positives
    gap = 1 - steps.tp / steps.positives + up - steps.fp / steps.negatives + across

    def alerting(past_crossing: Array | float) -> Array:
        return np.asarray(np.clip((gap + past_crossing) / (across + up), 0, 1))

    # The slope of the curve there says which class's error counts for more.
    value = curve.per_slice(across * alerting(0))
    bandwidth = (np.minimum(value, 1 - value) + 1 / units)[curve.slice]
    near = alerting(bandwidth) - alerting(-bandwidth)
    of_negatives = (curve.per_slice(up * near) / curve.per_slice((up + across) * near))[curve.slice]
    return _by_class(summary, (of_negatives - 1) * alerting(0), of_negatives * alerting(0))


def _crossing_interval(of: Estimate) -> Interval:
    units = of.sample.class_rows / of.sample.run_length
    size = np.fmin(of.value * (1 - of.value) / of.variance, 4 / (1 / units).sum(0))
    return proportions.wilson_on_clusters(
        of.value, np.where(size > 0, size, np.fmin(*units)), of.sample.clusters, of.alpha
    )


def one_row_of_each_class(first: Summary, second: Summary) -> Array:
    return np.asarray((first.of(INFLUENCE).class_rows ** -2.0).sum(axis=0))


METRICS = (
    ROC_AUC,
    Metric(
        "average_precision",
        "Mean over positives of the precision at their score: steps, not trapezoids",
        pl.col("precision_sum") / pl.col("ranked_positives"),
        "higher",
        aliases=("pr_auc", "auprc", "average_precision_score"),
        statistic=CurveSums.of(_precisions),
        inference=Inference(
            _precision_gradient,
            _precision_interval,
            of_missed_positive=0,
            hidden_variance=_one_heavy_negative,
        ),
    ),
    Metric(
        "ks",
        "Kolmogorov-Smirnov: the widest gap, either way, between recall and FPR",
        pl.col("widest_gap"),
        "higher",
        statistic=CurveSums.of(_gaps, "max"),
        # Taking the widest gap hides some of the disagreement between two models.
        inference=Inference(
            _gap_gradient, within_class=True, hidden_variance=one_row_of_each_class
        ),
        title="KS",
    ),
    ROC_AUC.rescaled("gini", "2 x ROC AUC - 1, also called Somers' D", 2, -1),
    _partial_auc("0.1"),
    Metric(
        "eer",
        "Where the false positive rate equals the miss rate, interpolated on the ROC curve",
        pl.col("crossing"),
        "lower",
        aliases=("equal_error_rate",),
        statistic=CurveSums.of(_crossing, "max"),
        inference=Inference(
            _crossing_gradient,
            _crossing_interval,
            of_missed_positive=0.5,
            within_class=True,
            hidden_variance=one_row_of_each_class,
        ),
        chance=0.5,
        title="Equal error rate",
        as_percentage=True,
    ),
)
