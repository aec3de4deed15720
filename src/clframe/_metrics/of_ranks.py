"""Metrics of how the scores rank the rows. A new one is one more entry in `METRICS`."""

from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType

import numpy as np
import polars as pl

from clframe._metrics.metric import Estimate, Inference, Interval, Metric
from clframe._metrics.uncertainty import proportions, scores
from clframe._spec.types import AnyExpr, Array, indicator
from clframe._stats.curve import CURVE, CurveSums, Stages, Steps, placements, ratio
from clframe._stats.influence import INFLUENCE
from clframe._stats.summary import Summary
from clframe.errors import SchemaError


def _pairs(steps: Steps, ns: ModuleType) -> dict[str, AnyExpr]:
    above = steps.fp - steps.negatives_here / 2
    return {
        "ordered_pairs": steps.positives_here * (steps.negatives - above),
        "inverted_pairs": steps.positives_here * above,
    }


def _by_class(summary: Summary, stages: Stages, **given: Array) -> Array:
    """The gradient, from what a positive and a negative in each step add to their class's mean."""
    return summary.of(INFLUENCE).of_class_mean(summary.of(CURVE).of_each_row(stages, **given))


def _total(term: AnyExpr) -> AnyExpr:
    return term.sum().over("slice")


def _shares(steps: Steps, ns: ModuleType) -> dict[str, AnyExpr]:
    """Each step's width and height on the ROC curve, and where it ends."""
    return {
        "across": ratio(steps.negatives_here, steps.negatives, ns),
        "up": ratio(steps.positives_here, steps.positives, ns),
        "fpr": ratio(steps.fp, steps.negatives, ns),
        "recall": ratio(steps.tp, steps.positives, ns),
    }


def _within(value: AnyExpr, ns: ModuleType, most: float = 1.0) -> AnyExpr:
    """Not `clip`, which makes a bound of a null in some engines."""
    return ns.when(value < 0).then(0.0).when(value > most).then(most).otherwise(value)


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
        lambda summary: _by_class(summary, placements),
        _auc_interval,
        within_class=True,
        of_missed_positive=0.5,
        is_normal=True,
    ),
    chance=0.5,
    title="ROC AUC",
)


def _precisions(steps: Steps, ns: ModuleType) -> dict[str, AnyExpr]:
    here, alerts = steps.positives_here, steps.tp + steps.fp * steps.negative_scale
    return {
        "ranked_positives": ns.when(steps.negative_scale > 0).then(here),
        "precision_sum": ns.when(here > 0).then(here * (steps.tp / alerts)),
    }


def _precision_gradient(steps: Steps, ns: ModuleType) -> Iterator[dict[str, AnyExpr]]:
    here, tp, fp = steps.positives_here, steps.tp, steps.fp * steps.negative_scale
    precision, shared = ratio(tp, tp + fp, ns), ratio(here, (tp + fp) * (tp + fp), ns)
    yield {"precision": precision, "by_tp": shared * tp, "by_fp": shared * fp}
    precision = ns.col("precision")
    yield {
        "sum": _total(here * precision),
        **{n: ns.col(n).cum_sum().over("slice", order_by="place") for n in ("by_tp", "by_fp")},
    }
    # `_by_class` divides by a row's own class, and this is a mean over the positives alone.
    negatives_per_positive = ratio(steps.negatives, steps.positives, ns)
    yield {
        "of_positive": precision - ratio(ns.col("sum"), steps.positives, ns) + ns.col("by_fp"),
        "of_negative": ns.col("by_tp") * steps.negative_scale * negatives_per_positive * -1,
    }


def _precision_lost_to_unseen(summary: Summary, negatives: float) -> Array:
    """The average precision that so many more sampled negatives at the top would cost."""

    def lost(steps: Steps, ns: ModuleType) -> dict[str, AnyExpr]:
        now, then = (
            ratio(steps.tp, steps.tp + fp * steps.negative_scale, ns)
            for fp in (steps.fp, steps.fp + ns.col("unseen"))
        )
        return {"lost": ratio(steps.positives_here * (now - then), steps.positives, ns)}

    unseen = negatives * np.nan_to_num(summary.of(INFLUENCE).row_weight[0])
    return summary.of(CURVE).totals([(lost, "sum")], unseen=unseen)["lost"].to_numpy()


def _precision_interval(of: Estimate) -> Interval:
    # A little over one unseen negative at 95% is what keeps down-sampled rows covered.
    unseen = _precision_lost_to_unseen(of.summary, -np.log(2 * of.alpha) / 2.6)
    return scores.average_precision(of.value, of.variance, of.sample, unseen, of.alpha)


def _one_heavy_negative(first: Summary, second: Summary) -> Array:
    """Near the top, one moves average precision by far more than its gradient says."""
    negative, positive = first.of(INFLUENCE).row_weight
    lost = (_precision_lost_to_unseen(first, 1) + _precision_lost_to_unseen(second, 1)) / 2
    return np.asarray(np.fmax(1 - positive / negative, 0) * lost**2 / 8)


def _gaps(steps: Steps, ns: ModuleType) -> dict[str, AnyExpr]:
    gap = (steps.tp * steps.negatives - steps.fp * steps.positives).abs()
    pairs = steps.positives * steps.negatives
    return {"widest_gap": ns.when(pairs > 0).then(gap / pairs)}


def _gap_gradient(steps: Steps, ns: ModuleType) -> Iterator[dict[str, AnyExpr]]:
    gap, place = ns.col("gap"), ns.col("place")
    yield {"gap": steps.tp * steps.negatives - steps.fp * steps.positives}
    yield {"widest": gap.abs().max().over("slice")}
    # Rounding must not choose among gaps that are equal.
    yield {"at": ns.when(gap.abs() >= ns.col("widest") * (1 - 1e-12)).then(place)}
    yield {"first": ns.col("at").min().over("slice")}
    sign = indicator(gap > 0, ns) - indicator(gap < 0, ns)
    yield {"sign": ns.when(place == ns.col("first")).then(sign)}
    yield {"side": ns.col("sign").max().over("slice")}
    side = ns.when(place >= ns.col("first")).then(ns.col("side").cast(ns.Float64)).otherwise(0.0)
    yield {"of_positive": side, "of_negative": side * -1}


def _partial_auc(limit: str) -> Metric:
    """McClish (1989) scales the area so that chance is 0.5 and a perfect model is 1."""
    top, area = float(limit), f"area_up_to_{limit.replace('.', '_')}"
    if top > 1:
        raise SchemaError(
            f"partial_auc_{limit} names a false positive rate over 1. "
            "For 10%, ask for partial_auc_0.1."
        )

    def areas(steps: Steps, ns: ModuleType) -> dict[str, AnyExpr]:
        # In negatives across and positives up. Tied rows make a diagonal, cut off at the limit.
        room = steps.negatives * top - (steps.fp - steps.negatives_here)
        width = ns.when(room < steps.negatives_here).then(room).otherwise(steps.negatives_here)
        rise = ns.when(width > 0).then(steps.positives_here * width / steps.negatives_here)
        pairs = steps.positives * steps.negatives
        below = width * (steps.tp - steps.positives_here + rise / 2)
        return {area: ns.when(pairs > 0).then(below / pairs), f"pairs_{area}": pairs}

    def gradient(steps: Steps, ns: ModuleType) -> Iterator[dict[str, AnyExpr]]:
        across, up, room, within = map(ns.col, ("across", "up", "room", "within"))
        yield _shares(steps, ns)
        yield {"room": _within(across - ns.col("fpr") + top, ns)}
        whole = indicator(room > 0, ns).cast(ns.Float64)
        yield {"within": _within(ratio(room, across, ns), ns).fill_null(whole)}
        yield {"recall_at_limit": _total(up * within)}
        recall = ns.col("recall") - up * (1 - within / 2)
        yield {
            "of_positive": within * (room - within * across / 2) / top,
            "of_negative": within * (recall - ns.col("recall_at_limit")) / top,
        }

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
        inference=Inference(
            lambda summary: _by_class(summary, gradient),
            interval,
            within_class=True,
            of_missed_positive=0,
        ),
        chance=top / 2,
    )
    scaled = mean_recall.rescaled(
        f"partial_auc_{limit}",
        "ROC AUC up to that false positive rate, on McClish's scale. Any rate works",
        1 / (2 - top),
        (1 - top) / (2 - top),
    )
    return replace(scaled, family=("partial_auc_{}", _partial_auc), title=f"Partial AUC to {limit}")


def _crossing(steps: Steps, ns: ModuleType) -> dict[str, AnyExpr]:
    """The false positive rate up to which, within each step, it stays under the miss rate."""
    has_both = (steps.positives > 0) & (steps.negatives > 0)
    positives, negatives = (ns.when(has_both).then(n) for n in (steps.positives, steps.negatives))
    across, up = steps.negatives_here / negatives, steps.positives_here / positives
    before = steps.fp / negatives - across
    gap = 1 - (steps.tp / positives - up) - before
    within = ns.when(gap < across + up).then(gap / (across + up)).otherwise(1.0)
    return {"crossing": ns.when(gap > 0).then(before + within * across)}


def _crossing_gradient(summary: Summary) -> Array:
    def stages(steps: Steps, ns: ModuleType) -> Iterator[dict[str, AnyExpr]]:
        across, up, value, near = map(ns.col, ("across", "up", "value", "near"))
        gap = 1 - ns.col("recall") + up - ns.col("fpr") + across

        def alerting(past_crossing: AnyExpr) -> AnyExpr:
            return _within(ratio(gap + past_crossing, across + up, ns), ns)

        yield _shares(steps, ns)
        yield {"alerting": alerting(0)}
        yield {"value": _total(across * ns.col("alerting"))}
        # The slope of the curve there says which class's error counts for more.
        bandwidth = 0.5 - (value - 0.5).abs() + ns.col("one_row")
        yield {"near": alerting(bandwidth) - alerting(bandwidth * -1)}
        yield {"rise": _total(up * near), "length": _total((up + across) * near)}
        of_negatives = ratio(ns.col("rise"), ns.col("length"), ns)
        yield {
            "of_positive": (of_negatives - 1) * ns.col("alerting"),
            "of_negative": of_negatives * ns.col("alerting"),
        }

    return _by_class(summary, stages, one_row=1 / np.fmin(*summary.of(INFLUENCE).class_rows))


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
            lambda summary: _by_class(summary, _precision_gradient),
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
            lambda summary: _by_class(summary, _gap_gradient),
            within_class=True,
            hidden_variance=one_row_of_each_class,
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
