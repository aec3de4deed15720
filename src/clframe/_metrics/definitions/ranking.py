"""Metrics of how the scores rank the rows. A new one is one more entry in `METRICS`."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from clframe._metrics.metric import Estimate, Inference, Interval, Metric
from clframe._metrics.uncertainty import proportions, scores
from clframe._spec.types import Array
from clframe._stats.curve import CURVE, CurveSums, Stages, Step, placement_values, ratio_or_null
from clframe._stats.influence import INFLUENCE
from clframe._stats.missing_rows import MissingWeights
from clframe._stats.summary import Summary
from clframe.errors import SchemaError

_PER_UNSEEN_NEGATIVE = 2.6
"""Allows for a little over one unseen negative at 95%, which keeps down-sampled rows covered."""
_HEAVY_NEGATIVE_SHARE = 1 / 8
"""Of one heavy negative's squared effect. Simulated comparisons of down-sampled rows guard it."""
_MOST_SIZE_PER_POSITIVE = 1.5
"""Caps the effective size of a partial AUC. The simulation of coverage guards it."""


def _pairs() -> dict[str, pl.Expr]:
    above = Step.fp - Step.negatives_here / 2
    return {
        "ordered_pairs": Step.positives_here * (Step.negatives - above),
        "inverted_pairs": Step.positives_here * above,
    }


def _by_class(summary: Summary, stages: Stages, **given: Array) -> Array:
    """The gradient, from what a positive and a negative in each step add to their class's mean."""
    return summary.get(INFLUENCE).class_mean_gradient(
        summary.get(CURVE).row_values(stages, **given)
    )


def _total(term: pl.Expr) -> pl.Expr:
    return term.sum().over("slice")


def _shares() -> dict[str, pl.Expr]:
    """Each step's width and height on the ROC curve, and where it ends."""
    return {
        "across": ratio_or_null(Step.negatives_here, Step.negatives),
        "up": ratio_or_null(Step.positives_here, Step.positives),
        "fpr": ratio_or_null(Step.fp, Step.negatives),
        "recall": ratio_or_null(Step.tp, Step.positives),
    }


def _unknown_shares(summary: Summary, missing: MissingWeights) -> Array:
    """At most, the share of all negatives that is missing, and then of all positives."""
    unlabelled = missing.alerts + missing.non_alerts + missing.anywhere
    most = np.array([missing.negatives, missing.positives]) + unlabelled
    return np.asarray(most / (most + summary.class_totals))


def _auc_bounds(summary: Summary, value: Array, missing: MissingWeights) -> Interval:
    """Every pair with a missing row in it may be out of order, or in order."""
    negatives, positives = summary.class_totals + np.array([missing.negatives, missing.positives])
    unlabelled = missing.alerts + missing.non_alerts + missing.anywhere
    more = np.clip((negatives + unlabelled - positives) / 2, 0, unlabelled)
    known = summary.class_totals.prod(0) / (positives + more) / (negatives + unlabelled - more)
    return value * known, 1 - (1 - value) * known


def _curve_bounds(width: float = 1) -> Callable[[Summary, Array, MissingWeights], Interval]:
    """No point of the ROC curve moves further, up or across, than a class's missing share."""

    def bounds(summary: Summary, value: Array, missing: MissingWeights) -> Interval:
        across, up = _unknown_shares(summary, missing)
        return value - up - across / width, value + up + across / width

    return bounds


def _precision_bounds(summary: Summary, value: Array, missing: MissingWeights) -> Interval:
    """Each known positive may have all missing rows above it, and the others any precision."""

    def precisions() -> dict[str, pl.Expr]:
        share, alerts = Step.positives_here / Step.positives, Step.tp + Step.fp + pl.col("more")
        return {
            "least": ratio_or_null(share * Step.tp, alerts),
            "most": ratio_or_null(share * (Step.tp + pl.col("more")), alerts),
        }

    found = summary.get(CURVE).totals([(precisions, "sum")], more=missing.total)
    unknown = _unknown_shares(summary, missing)[1]
    least, most = (found[name].to_numpy() * (1 - unknown) for name in ("least", "most"))
    return least, most + unknown


def _auc_interval(auc: Estimate) -> Interval:
    method = scores.delong if auc.method == "delong" else scores.newcombe
    return method(auc.value, auc.variance, auc.sample, auc.alpha)


ROC_AUC = Metric(
    "roc_auc",
    "Chance that a positive outranks a negative; a tie counts half",
    pl.col("ordered_pairs") / (pl.col("ordered_pairs") + pl.col("inverted_pairs")),
    "higher",
    aliases=("auc", "auroc", "roc_auc_score"),
    statistic=CurveSums.from_terms(_pairs),
    inference=Inference(
        lambda summary: _by_class(summary, placement_values),
        _auc_interval,
        within_class=True,
        missed_positive_value=0.5,
        uses_normal_test=True,
        worst_case_bounds=_auc_bounds,
    ),
    chance_level=0.5,
    title="ROC AUC",
)


def _precisions() -> dict[str, pl.Expr]:
    here, alerts = Step.positives_here, Step.tp + Step.fp * Step.negative_scale
    return {
        "ranked_positives": pl.when(Step.negative_scale > 0).then(here),
        "precision_sum": pl.when(here > 0).then(here * (Step.tp / alerts)),
    }


def _precision_gradient() -> Iterator[dict[str, pl.Expr]]:
    here, tp, fp = Step.positives_here, Step.tp, Step.fp * Step.negative_scale
    precision, shared = ratio_or_null(tp, tp + fp), ratio_or_null(here, (tp + fp) * (tp + fp))
    yield {"precision": precision, "by_tp": shared * tp, "by_fp": shared * fp}
    precision = pl.col("precision")
    yield {
        "sum": _total(here * precision),
        **{n: pl.col(n).cum_sum().over("slice") for n in ("by_tp", "by_fp")},
    }
    # `_by_class` divides by a row's own class, and this is a mean over the positives alone.
    negatives_per_positive = ratio_or_null(Step.negatives, Step.positives)
    yield {
        "of_positive": precision - ratio_or_null(pl.col("sum"), Step.positives) + pl.col("by_fp"),
        "of_negative": pl.col("by_tp") * Step.negative_scale * negatives_per_positive * -1,
    }


def _precision_lost_to_unseen(summary: Summary, negatives: float) -> Array:
    """The average precision that so many more sampled negatives at the top would cost."""

    def lost() -> dict[str, pl.Expr]:
        now, then = (
            ratio_or_null(Step.tp, Step.tp + fp * Step.negative_scale)
            for fp in (Step.fp, Step.fp + pl.col("unseen"))
        )
        return {"lost": ratio_or_null(Step.positives_here * (now - then), Step.positives)}

    unseen = negatives * np.nan_to_num(summary.get(INFLUENCE).typical_weight[0])
    return summary.get(CURVE).totals([(lost, "sum")], unseen=unseen)["lost"].to_numpy()


def _precision_interval(of: Estimate) -> Interval:
    unseen = _precision_lost_to_unseen(of.summary, -np.log(2 * of.alpha) / _PER_UNSEEN_NEGATIVE)
    return scores.average_precision(of.value, of.variance, of.sample, unseen, of.alpha)


def _one_heavy_negative(first: Summary, second: Summary) -> Array:
    """Near the top, one moves average precision by far more than its gradient says."""
    negative, positive = first.get(INFLUENCE).typical_weight
    lost = (_precision_lost_to_unseen(first, 1) + _precision_lost_to_unseen(second, 1)) / 2
    return np.asarray(np.fmax(1 - positive / negative, 0) * lost**2 * _HEAVY_NEGATIVE_SHARE)


def _gaps() -> dict[str, pl.Expr]:
    gap = (Step.tp * Step.negatives - Step.fp * Step.positives).abs()
    pairs = Step.positives * Step.negatives
    return {"widest_gap": pl.when(pairs > 0).then(gap / pairs)}


def _gap_gradient() -> Iterator[dict[str, pl.Expr]]:
    gap, place = pl.col("gap"), pl.col("place")
    yield {"gap": Step.tp * Step.negatives - Step.fp * Step.positives}
    # Rounding must not choose among gaps that are equal.
    is_widest = gap.abs() >= gap.abs().max() * (1 - 1e-12)
    first, sign = (each.filter(is_widest).first().over("slice") for each in (place, gap.sign()))
    side = pl.when(place >= first).then(sign).otherwise(0.0)
    yield {"of_positive": side, "of_negative": -side}


def _partial_auc(limit: str) -> Metric:
    """McClish (1989) scales the area so that chance is 0.5 and a perfect model is 1."""
    top, area = float(limit), f"area_up_to_{limit.replace('.', '_')}"
    if top > 1:
        raise SchemaError(
            f"partial_auc_{limit} names a false positive rate over 1. "
            "For 10%, ask for partial_auc_0.1."
        )

    def areas() -> dict[str, pl.Expr]:
        # In negatives across and positives up. Tied rows make a diagonal, cut off at the limit.
        room = Step.negatives * top - (Step.fp - Step.negatives_here)
        width = pl.when(room < Step.negatives_here).then(room).otherwise(Step.negatives_here)
        rise = pl.when(width > 0).then(Step.positives_here * width / Step.negatives_here)
        pairs = Step.positives * Step.negatives
        below = width * (Step.tp - Step.positives_here + rise / 2)
        return {area: pl.when(pairs > 0).then(below / pairs), f"pairs_{area}": pairs}

    def gradient() -> Iterator[dict[str, pl.Expr]]:
        across, up, room, within = map(pl.col, ("across", "up", "room", "within"))
        yield _shares()
        yield {"room": (across - pl.col("fpr") + top).clip(0, 1)}
        whole = (room > 0).cast(pl.Float64)
        yield {"within": ratio_or_null(room, across).clip(0, 1).fill_null(whole)}
        yield {"recall_at_limit": _total(up * within)}
        recall = pl.col("recall") - up * (1 - within / 2)
        yield {
            "of_positive": within * (room - within * across / 2) / top,
            "of_negative": within * (recall - pl.col("recall_at_limit")) / top,
        }

    def interval(of: Estimate) -> Interval:
        # Wilson's at the size that gives this variance, but no surer than the positives are.
        size = np.fmin(
            of.value * (1 - of.value) / of.variance,
            _MOST_SIZE_PER_POSITIVE * (of.sample.effective_rows / of.sample.run_length)[1],
        )
        size = np.where(size > 0, size, np.fmin(*(of.sample.effective_units * [[top], [1]])))
        return proportions.wilson_on_clusters(
            of.value, size, of.sample.effective_clusters, of.alpha
        )

    mean_recall = Metric(
        "",
        "",
        pl.when(pl.col(f"pairs_{area}") > 0).then(pl.col(area).clip(0, top) / top),
        "higher",
        statistic=CurveSums.from_terms(areas),
        inference=Inference(
            lambda summary: _by_class(summary, gradient),
            interval,
            within_class=True,
            missed_positive_value=0,
            worst_case_bounds=_curve_bounds(top),
        ),
        chance_level=top / 2,
    )
    scaled = mean_recall.rescaled(
        f"partial_auc_{limit}",
        "ROC AUC up to that false positive rate, on McClish's scale. Any rate works",
        1 / (2 - top),
        (1 - top) / (2 - top),
    )
    return replace(scaled, family=("partial_auc_{}", _partial_auc), title=f"Partial AUC to {limit}")


def _crossing() -> dict[str, pl.Expr]:
    """The false positive rate up to which, within each step, it stays under the miss rate."""
    has_both = (Step.positives > 0) & (Step.negatives > 0)
    positives, negatives = (pl.when(has_both).then(n) for n in (Step.positives, Step.negatives))
    across, up = Step.negatives_here / negatives, Step.positives_here / positives
    before = Step.fp / negatives - across
    gap = 1 - (Step.tp / positives - up) - before
    within = pl.when(gap < across + up).then(gap / (across + up)).otherwise(1.0)
    return {"crossing": pl.when(gap > 0).then(before + within * across)}


def _crossing_gradient(summary: Summary) -> Array:
    def stages() -> Iterator[dict[str, pl.Expr]]:
        across, up, value, near = map(pl.col, ("across", "up", "value", "near"))
        gap = 1 - pl.col("recall") + up - pl.col("fpr") + across

        def alerting(past_crossing: pl.Expr | int) -> pl.Expr:
            return ratio_or_null(gap + past_crossing, across + up).clip(0, 1)

        yield _shares()
        yield {"alerting": alerting(0)}
        yield {"value": _total(across * pl.col("alerting"))}
        # The slope of the curve there says which class's error counts for more.
        bandwidth = 0.5 - (value - 0.5).abs() + pl.col("one_row")
        yield {"near": alerting(bandwidth) - alerting(bandwidth * -1)}
        yield {"rise": _total(up * near), "length": _total((up + across) * near)}
        of_negatives = ratio_or_null(pl.col("rise"), pl.col("length"))
        yield {
            "of_positive": (of_negatives - 1) * pl.col("alerting"),
            "of_negative": of_negatives * pl.col("alerting"),
        }

    return _by_class(summary, stages, one_row=1 / np.fmin(*summary.get(INFLUENCE).effective_rows))


def _crossing_interval(of: Estimate) -> Interval:
    units = of.sample.effective_rows / of.sample.run_length
    # No surer than the mean of two proportions would be.
    size = np.fmin(of.value * (1 - of.value) / of.variance, 4 / (1 / units).sum(0))
    return proportions.wilson_on_clusters(
        of.value, np.where(size > 0, size, np.fmin(*units)), of.sample.effective_clusters, of.alpha
    )


def variance_of_one_row_per_class(first: Summary, second: Summary) -> Array:
    return np.asarray((first.get(INFLUENCE).effective_rows ** -2.0).sum(axis=0))


METRICS = (
    ROC_AUC,
    Metric(
        "average_precision",
        "Mean over positives of the precision at their score: steps, not trapezoids",
        pl.col("precision_sum") / pl.col("ranked_positives"),
        "higher",
        aliases=("pr_auc", "auprc", "average_precision_score"),
        statistic=CurveSums.from_terms(_precisions),
        inference=Inference(
            lambda summary: _by_class(summary, _precision_gradient),
            _precision_interval,
            missed_positive_value=0,
            hidden_variance=_one_heavy_negative,
            worst_case_bounds=_precision_bounds,
        ),
    ),
    Metric(
        "ks",
        "Kolmogorov-Smirnov: the widest gap, either way, between recall and FPR",
        pl.col("widest_gap"),
        "higher",
        statistic=CurveSums.from_terms(_gaps, "max"),
        # Taking the widest gap hides some of the disagreement between two models.
        inference=Inference(
            lambda summary: _by_class(summary, _gap_gradient),
            within_class=True,
            hidden_variance=variance_of_one_row_per_class,
            worst_case_bounds=_curve_bounds(),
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
        statistic=CurveSums.from_terms(_crossing, "max"),
        inference=Inference(
            _crossing_gradient,
            _crossing_interval,
            missed_positive_value=0.5,
            within_class=True,
            hidden_variance=variance_of_one_row_per_class,
            worst_case_bounds=_curve_bounds(),
        ),
        chance_level=0.5,
        title="Equal error rate",
        as_percentage=True,
    ),
)
