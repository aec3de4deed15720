"""The metrics of how the scores rank the rows: ROC AUC, average precision, KS and their kin.

The rows of each slice, a group that is evaluated by itself, are sorted by score and cut into
*steps*. A step is a group of tied scores, or a stretch with no positive in it. `Step` has polars
expressions for the weight of each class in the step (`positives_here`, `negatives_here`), in it and
above it (`tp`, `fp`), and in the whole slice (`positives`, `negatives`).

To add a metric, write a section like those below, and add its `Metric` to `METRICS` at the end:

1. *Terms*: a function that returns named expressions over `Step`. `CurveSums.from_terms` takes the
   sum or the maximum of each over a slice's steps, and the metric's formula reads the results.
2. *Gradient stages*: a generator of such dicts, each of which may read the columns of the earlier
   ones. The last gives `of_positive` and `of_negative`: what a row of that class in this step
   brings to the metric, as if the metric were a mean over the row's class. Variances and paired
   tests follow from these.
3. Optionally an *interval*, and a *worst case*: the least and the most that the value could be if
   the missing rows were counted, which are those without a label or without a score.

A metric that is a linear function of another needs only `rescaled`, as "gini" shows.

Values and bounds have shape `(n_slices,)`. Arrays of shape `(2, n_slices)` hold the negatives and
then the positives.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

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

_UNSEEN_NEGATIVES_DIVISOR = 2.6
"""Allows for a little over one unseen negative at 95%, which keeps down-sampled rows covered."""
_HEAVY_NEGATIVE_SHARE = 1 / 8
"""The share of one heavy negative's squared effect that a comparison of two models allows for.

Simulated comparisons of down-sampled rows guard it.
"""
_MAX_SIZE_PER_POSITIVE = 1.5
"""Caps the effective size of a partial AUC. The simulation of coverage guards it."""


# What several metrics share


def _gradient(stages: Stages, summary: Summary, **slice_values: Array) -> Array:
    """Return, for each row, the derivative of its slice's metric in the row's weight.

    Each of `slice_values` has a value for each slice, and becomes a column that `stages` can read.
    """
    sample = summary.get(INFLUENCE)
    return sample.class_mean_gradient(summary.get(CURVE).row_values(stages, **slice_values))


def _slice_total(term: pl.Expr) -> pl.Expr:
    return term.sum().over("slice")


def _roc_geometry() -> dict[str, pl.Expr]:
    """Return each step's width and height on the ROC curve, and the point at which it ends."""
    return {
        "width": ratio_or_null(Step.negatives_here, Step.negatives),
        "height": ratio_or_null(Step.positives_here, Step.positives),
        "fpr": ratio_or_null(Step.fp, Step.negatives),
        "recall": ratio_or_null(Step.tp, Step.positives),
    }


def _missing_weight_of_unknown_class(missing: MissingWeights) -> Array:
    return np.asarray(missing.alerts + missing.non_alerts + missing.anywhere)


def _largest_missing_shares(summary: Summary, missing: MissingWeights) -> Array:
    """Return the largest share of each class that could be missing, with shape `(2, n_slices)`."""
    of_known_class = np.array([missing.negatives, missing.positives])
    most_missing = of_known_class + _missing_weight_of_unknown_class(missing)
    return np.asarray(most_missing / (most_missing + summary.class_totals))


def _curve_worst_case(
    summary: Summary, value: Array, missing: MissingWeights, max_fpr: float = 1
) -> Interval:
    """Return the extremes of a metric that is read off the ROC curve, up to `max_fpr`.

    No point of the curve can move further across than the share of negatives that is missing, or
    further up or down than that of the positives.
    """
    negative_share, positive_share = _largest_missing_shares(summary, missing)
    low = value - positive_share - negative_share / max_fpr
    high = value + positive_share + negative_share / max_fpr
    return low, high


def variance_of_one_row_per_class(first: Summary, second: Summary) -> Array:
    """Return the variance that two models' difference gets if they disagree on a row of each class.

    Both summaries are of the same rows, so only the first is read.
    """
    return np.asarray((first.get(INFLUENCE).effective_rows ** -2.0).sum(axis=0))


# ROC AUC


def _roc_auc_terms() -> dict[str, pl.Expr]:
    """Return the pairs of a step's positives with lower and higher negatives. Ties count half."""
    negatives_above = Step.fp - Step.negatives_here / 2
    return {
        "ordered_pairs": Step.positives_here * (Step.negatives - negatives_above),
        "inverted_pairs": Step.positives_here * negatives_above,
    }


def _roc_auc_interval(auc: Estimate) -> Interval:
    """Return Newcombe's interval, or DeLong's if `ci_method` asks for it."""
    interval = scores.delong_interval if auc.method == "delong" else scores.newcombe_interval
    return interval(auc.value, auc.variance, auc.sample, auc.alpha)


def _roc_auc_worst_case(summary: Summary, value: Array, missing: MissingWeights) -> Interval:
    """Return ROC AUC if every pair with a missing row were out of order, and if in order."""
    negatives, positives = summary.class_totals + np.array([missing.negatives, missing.positives])
    unlabelled = _missing_weight_of_unknown_class(missing)
    # The unlabelled rows make the most new pairs if they bring the classes as near as can be.
    new_positives = np.clip((negatives + unlabelled - positives) / 2, 0, unlabelled)
    all_positives = positives + new_positives
    all_negatives = negatives + unlabelled - new_positives
    known_share = summary.class_totals.prod(0) / all_positives / all_negatives
    return value * known_share, 1 - (1 - value) * known_share


ROC_AUC = Metric(
    name="roc_auc",
    definition="Chance that a positive outranks a negative; a tie counts half",
    formula=pl.col("ordered_pairs") / (pl.col("ordered_pairs") + pl.col("inverted_pairs")),
    better="higher",
    aliases=("auc", "auroc", "roc_auc_score"),
    statistic=CurveSums.from_terms(_roc_auc_terms),
    inference=Inference(
        # With these placement values, the variance is DeLong's.
        gradient=partial(_gradient, placement_values),
        interval=_roc_auc_interval,
        within_class=True,
        missed_positive_value=0.5,
        uses_normal_test=True,
        worst_case_bounds=_roc_auc_worst_case,
    ),
    chance_level=0.5,
    title="ROC AUC",
)


# Average precision. Under an assumed prevalence, each negative weighs `Step.negative_scale`.


def _average_precision_terms() -> dict[str, pl.Expr]:
    """Return the weight of a step's positives, and that weight times the precision there."""
    precision = Step.tp / (Step.tp + Step.fp * Step.negative_scale)
    return {
        "ranked_positives": pl.when(Step.negative_scale > 0).then(Step.positives_here),
        "precision_sum": pl.when(Step.positives_here > 0).then(Step.positives_here * precision),
    }


def _untied_precision_terms() -> dict[str, pl.Expr]:
    """Return terms that bound average precision from below, if a step's positives are not tied.

    Tied positives all get the precision at the end of their step. One after another, the earlier
    ones get less, but at least the integral of `tp / (tp + fp)` over the step's range of tp.
    """
    fp = Step.fp * Step.negative_scale
    alerts_before = Step.tp - Step.positives_here + fp
    lost = pl.when(fp > 0).then(fp * (Step.positives_here / alerts_before).log1p()).otherwise(0)
    return {
        "ranked_positives": pl.when(Step.negative_scale > 0).then(Step.positives_here),
        "precision_sum": pl.when(Step.positives_here > 0).then(Step.positives_here - lost),
    }


def with_untied_positives(metric: Metric) -> Metric:
    """Return a ranking metric at its worst, if positives that share a score may in truth differ.

    Only average precision depends on that.
    """
    if metric.statistic != _AVERAGE_PRECISION.statistic:
        return metric
    return replace(metric, statistic=CurveSums.from_terms(_untied_precision_terms))


def _average_precision_stages() -> Iterator[dict[str, pl.Expr]]:
    """Yield the gradient stages of average precision.

    A row changes the precision of every positive at or below its score. A positive also brings its
    own precision into the mean.
    """
    fp = Step.fp * Step.negative_scale
    alerts = Step.tp + fp
    # These say how one more row, in this step or above it, changes the step's sum of precisions.
    sensitivity = ratio_or_null(Step.positives_here, alerts * alerts)
    yield {
        "precision": ratio_or_null(Step.tp, alerts),
        "loss_per_negative": sensitivity * Step.tp,
        "gain_per_positive": sensitivity * fp,
    }

    # Steps run from low scores to high, so a running sum covers a step and those below it.
    precision = pl.col("precision")
    loss_per_negative = pl.col("loss_per_negative")
    gain_per_positive = pl.col("gain_per_positive")
    yield {
        "precision_sum": _slice_total(Step.positives_here * precision),
        "loss_per_negative": loss_per_negative.cum_sum().over("slice"),
        "gain_per_positive": gain_per_positive.cum_sum().over("slice"),
    }

    average_precision = ratio_or_null(pl.col("precision_sum"), Step.positives)
    # `_gradient` divides by the weight of a row's own class, and this is a mean over the positives.
    negatives_per_positive = ratio_or_null(Step.negatives, Step.positives)
    yield {
        "of_positive": precision - average_precision + gain_per_positive,
        "of_negative": loss_per_negative * Step.negative_scale * negatives_per_positive * -1,
    }


def _precision_lost_to_unseen(summary: Summary, n_negatives: float) -> Array:
    """Return how far average precision would fall with so many more negatives at the top."""

    def terms() -> dict[str, pl.Expr]:
        more_fp = Step.fp + pl.col("unseen_weight")
        before = ratio_or_null(Step.tp, Step.tp + Step.fp * Step.negative_scale)
        after = ratio_or_null(Step.tp, Step.tp + more_fp * Step.negative_scale)
        return {"lost": ratio_or_null(Step.positives_here * (before - after), Step.positives)}

    negative_weight = np.nan_to_num(summary.get(INFLUENCE).typical_weight[0])
    sums = summary.get(CURVE).slice_totals(
        [(terms, "sum")], unseen_weight=n_negatives * negative_weight
    )
    return sums["lost"].to_numpy()


def _average_precision_interval(estimate: Estimate) -> Interval:
    """Return the interval of average precision, with room for top negatives that were not seen."""
    n_unseen = -np.log(2 * estimate.alpha) / _UNSEEN_NEGATIVES_DIVISOR
    lost_to_unseen = _precision_lost_to_unseen(estimate.summary, n_unseen)
    return scores.average_precision_interval(
        estimate.value, estimate.variance, estimate.sample, lost_to_unseen, estimate.alpha
    )


def _variance_of_one_heavy_negative(first: Summary, second: Summary) -> Array:
    """Return the variance to add to two models' difference if negatives outweigh positives.

    Near the top, one heavy negative moves average precision by far more than its gradient says.
    """
    negative_weight, positive_weight = first.get(INFLUENCE).typical_weight
    heaviness = np.fmax(1 - positive_weight / negative_weight, 0)
    mean_effect = (_precision_lost_to_unseen(first, 1) + _precision_lost_to_unseen(second, 1)) / 2
    return np.asarray(heaviness * mean_effect**2 * _HEAVY_NEGATIVE_SHARE)


def _average_precision_worst_case(
    summary: Summary, value: Array, missing: MissingWeights
) -> Interval:
    """Return the extremes of average precision.

    Each known positive may have all missing rows above it, as negatives or as positives. The
    positives that are missing may have any precision from 0 to 1.
    """

    def terms() -> dict[str, pl.Expr]:
        missing_total = pl.col("missing_total")
        share_of_positives = Step.positives_here / Step.positives
        alerts = Step.tp + Step.fp + missing_total
        return {
            "least": ratio_or_null(share_of_positives * Step.tp, alerts),
            "most": ratio_or_null(share_of_positives * (Step.tp + missing_total), alerts),
        }

    sums = summary.get(CURVE).slice_totals([(terms, "sum")], missing_total=missing.total)
    _, missing_share = _largest_missing_shares(summary, missing)
    low = sums["least"].to_numpy() * (1 - missing_share)
    high = sums["most"].to_numpy() * (1 - missing_share) + missing_share
    return low, high


_AVERAGE_PRECISION = Metric(
    name="average_precision",
    definition="Mean over positives of the precision at their score: steps, not trapezoids",
    formula=pl.col("precision_sum") / pl.col("ranked_positives"),
    better="higher",
    aliases=("pr_auc", "auprc", "average_precision_score"),
    statistic=CurveSums.from_terms(_average_precision_terms),
    inference=Inference(
        gradient=partial(_gradient, _average_precision_stages),
        interval=_average_precision_interval,
        missed_positive_value=0,
        hidden_variance=_variance_of_one_heavy_negative,
        worst_case_bounds=_average_precision_worst_case,
    ),
)


# The Kolmogorov-Smirnov statistic


def _ks_terms() -> dict[str, pl.Expr]:
    """Return the absolute gap between recall and the false positive rate at each step."""
    gap_in_pairs = (Step.tp * Step.negatives - Step.fp * Step.positives).abs()
    pairs = Step.positives * Step.negatives
    return {"widest_gap": pl.when(pairs > 0).then(gap_in_pairs / pairs)}


def _ks_stages() -> Iterator[dict[str, pl.Expr]]:
    """Yield the gradient stages of KS, which are those of recall less FPR at the widest gap."""
    yield {"gap": Step.tp * Step.negatives - Step.fp * Step.positives}

    gap = pl.col("gap")
    place = pl.col("place")  # The position of the step, which rises with the score.
    # A rounding error must not choose among gaps that are equal.
    is_widest = gap.abs() >= gap.abs().max() * (1 - 1e-12)
    widest_place = place.filter(is_widest).first().over("slice")
    widest_sign = gap.sign().filter(is_widest).first().over("slice")
    effect = pl.when(place >= widest_place).then(widest_sign).otherwise(0.0)
    yield {"of_positive": effect, "of_negative": -effect}


_KS = Metric(
    name="ks",
    definition="Kolmogorov-Smirnov: the widest gap, either way, between recall and FPR",
    formula=pl.col("widest_gap"),
    better="higher",
    statistic=CurveSums.from_terms(_ks_terms, "max"),
    inference=Inference(
        gradient=partial(_gradient, _ks_stages),
        within_class=True,
        # Taking the widest gap hides some of the disagreement between two models.
        hidden_variance=variance_of_one_row_per_class,
        worst_case_bounds=_curve_worst_case,
    ),
    title="KS",
)


# Partial AUC: the area under the ROC curve from a false positive rate of 0 to `max_fpr`


def _partial_area_terms(max_fpr: float, area_name: str) -> dict[str, pl.Expr]:
    """Return the area under each step up to `max_fpr`, and the pairs of its slice."""
    # Widths are in negatives and heights in positives. Tied rows make a diagonal, which is cut off
    # where the room runs out. A step that lies wholly beyond that gets a null area.
    room = Step.negatives * max_fpr - (Step.fp - Step.negatives_here)
    width = pl.when(room < Step.negatives_here).then(room).otherwise(Step.negatives_here)
    rise = pl.when(width > 0).then(Step.positives_here * width / Step.negatives_here)
    trapezoid = width * (Step.tp - Step.positives_here + rise / 2)
    pairs = Step.positives * Step.negatives
    return {area_name: pl.when(pairs > 0).then(trapezoid / pairs), f"pairs_{area_name}": pairs}


def _partial_auc_stages(max_fpr: float) -> Iterator[dict[str, pl.Expr]]:
    """Yield the gradient stages of the mean recall over false positive rates up to `max_fpr`."""
    yield _roc_geometry()
    width = pl.col("width")
    height = pl.col("height")

    # The room is how far `max_fpr` lies beyond the start of the step.
    yield {"room": (width - pl.col("fpr") + max_fpr).clip(0, 1)}
    room = pl.col("room")

    # A step without negatives has no width, so it lies wholly inside or wholly outside.
    inside_if_vertical = (room > 0).cast(pl.Float64)
    yield {"share_inside": ratio_or_null(room, width).clip(0, 1).fill_null(inside_if_vertical)}
    share_inside = pl.col("share_inside")

    yield {"recall_at_max_fpr": _slice_total(height * share_inside)}

    # A positive adds the strip to its right. A negative adds a strip as high as the recall at its
    # place, and pushes one out at `max_fpr`.
    mean_recall = pl.col("recall") - height * (1 - share_inside / 2)
    yield {
        "of_positive": share_inside * (room - share_inside * width / 2) / max_fpr,
        "of_negative": share_inside * (mean_recall - pl.col("recall_at_max_fpr")) / max_fpr,
    }


def _partial_auc_interval(max_fpr: float, estimate: Estimate) -> Interval:
    """Return Wilson's interval at the size that gives this variance, capped by the positives."""
    value = estimate.value
    sample = estimate.sample
    n_positives = (sample.effective_rows / sample.run_length)[1]
    size = np.fmin(value * (1 - value) / estimate.variance, _MAX_SIZE_PER_POSITIVE * n_positives)
    # A value of 0 or 1 can give no size. Then take the positives, or the negatives within range.
    negative_units, positive_units = sample.effective_units
    size = np.where(size > 0, size, np.fmin(negative_units * max_fpr, positive_units))
    return proportions.wilson_on_clusters(value, size, sample.effective_clusters, estimate.alpha)


def _partial_auc(fpr_text: str) -> Metric:
    """Return the partial AUC up to the rate that is written in its name, as in "partial_auc_0.1".

    The area is scaled as McClish (1989) does, so that chance gives 0.5 and a perfect model 1.
    """
    max_fpr = float(fpr_text)
    if max_fpr > 1:
        raise SchemaError(
            f"partial_auc_{fpr_text} names a false positive rate over 1. "
            "For 10%, ask for partial_auc_0.1."
        )
    # Partial AUCs for several rates share one table, so each needs columns of its own.
    area_name = f"area_up_to_{fpr_text.replace('.', '_')}"
    has_both_classes = pl.col(f"pairs_{area_name}") > 0
    # The mean recall over that range is a proportion, so the interval is found on its scale. It is
    # never shown, and needs no name.
    mean_recall = Metric(
        name="",
        definition="",
        formula=pl.when(has_both_classes).then(pl.col(area_name).clip(0, max_fpr) / max_fpr),
        better="higher",
        statistic=CurveSums.from_terms(partial(_partial_area_terms, max_fpr, area_name)),
        inference=Inference(
            gradient=partial(_gradient, partial(_partial_auc_stages, max_fpr)),
            interval=partial(_partial_auc_interval, max_fpr),
            within_class=True,
            missed_positive_value=0,
            worst_case_bounds=partial(_curve_worst_case, max_fpr=max_fpr),
        ),
        chance_level=max_fpr / 2,
    )
    scaled = mean_recall.rescaled(
        name=f"partial_auc_{fpr_text}",
        definition="ROC AUC up to that false positive rate, on McClish's scale. Any rate works",
        scale=1 / (2 - max_fpr),
        shift=(1 - max_fpr) / (2 - max_fpr),
    )
    return replace(
        scaled, family=("partial_auc_{}", _partial_auc), title=f"Partial AUC to {fpr_text}"
    )


# The equal error rate, at which the false positive rate crosses the miss rate


def _eer_terms() -> dict[str, pl.Expr]:
    """Return the highest false positive rate in each step that is still under the miss rate."""
    has_both_classes = (Step.positives > 0) & (Step.negatives > 0)
    positives = pl.when(has_both_classes).then(Step.positives)
    negatives = pl.when(has_both_classes).then(Step.negatives)
    width = Step.negatives_here / negatives
    height = Step.positives_here / positives
    fpr_before = Step.fp / negatives - width
    miss_rate_before = 1 - (Step.tp / positives - height)
    # The whole step narrows the gap between the two rates by its width plus its height.
    gap = miss_rate_before - fpr_before
    share_before_crossing = (
        pl.when(gap < width + height).then(gap / (width + height)).otherwise(1.0)
    )
    return {"crossing": pl.when(gap > 0).then(fpr_before + share_before_crossing * width)}


def _eer_stages() -> Iterator[dict[str, pl.Expr]]:
    """Yield the gradient stages of the equal error rate. They read the column `one_row`.

    A false alert and a miss both raise the rate. The slope of the ROC curve near the crossing says
    which of them counts for more.
    """
    yield _roc_geometry()
    width = pl.col("width")
    height = pl.col("height")
    # This is the miss rate less the false positive rate, at the start of the step.
    gap = 1 - pl.col("recall") + height - pl.col("fpr") + width

    def share_alerting(past_crossing: pl.Expr | int) -> pl.Expr:
        """Return the share of a step that alerts, with the threshold so far past the crossing."""
        return ratio_or_null(gap + past_crossing, width + height).clip(0, 1)

    yield {"alerting": share_alerting(0)}
    alerting = pl.col("alerting")
    yield {"eer": _slice_total(width * alerting)}

    # The slope is taken over a stretch on each side of the crossing, of at least one row.
    bandwidth = 0.5 - (pl.col("eer") - 0.5).abs() + pl.col("one_row")
    yield {"share_near": share_alerting(bandwidth) - share_alerting(bandwidth * -1)}
    share_near = pl.col("share_near")
    yield {
        "rise": _slice_total(height * share_near),
        "rise_plus_run": _slice_total((height + width) * share_near),
    }

    weight_of_negatives = ratio_or_null(pl.col("rise"), pl.col("rise_plus_run"))
    yield {
        "of_positive": (weight_of_negatives - 1) * alerting,
        "of_negative": weight_of_negatives * alerting,
    }


def _eer_gradient(summary: Summary) -> Array:
    """Return the equal error rate's gradient. `one_row` is a row's share of the rarer class."""
    one_row = 1 / np.fmin(*summary.get(INFLUENCE).effective_rows)
    return _gradient(_eer_stages, summary, one_row=one_row)


def _eer_interval(estimate: Estimate) -> Interval:
    """Return Wilson's interval at the size that gives this variance, for the equal error rate."""
    value = estimate.value
    sample = estimate.sample
    class_sizes = sample.effective_rows / sample.run_length
    # It is no more precise than the mean of the two classes' error rates would be.
    size_of_mean = 4 / (1 / class_sizes).sum(0)
    size = np.fmin(value * (1 - value) / estimate.variance, size_of_mean)
    size = np.where(size > 0, size, np.fmin(*class_sizes))
    return proportions.wilson_on_clusters(value, size, sample.effective_clusters, estimate.alpha)


_EQUAL_ERROR_RATE = Metric(
    name="eer",
    definition="Where the false positive rate equals the miss rate, interpolated on the ROC curve",
    formula=pl.col("crossing"),
    better="lower",
    aliases=("equal_error_rate",),
    statistic=CurveSums.from_terms(_eer_terms, "max"),
    inference=Inference(
        gradient=_eer_gradient,
        interval=_eer_interval,
        missed_positive_value=0.5,
        within_class=True,
        hidden_variance=variance_of_one_row_per_class,
        worst_case_bounds=_curve_worst_case,
    ),
    chance_level=0.5,
    title="Equal error rate",
    as_percentage=True,
)


METRICS = (
    ROC_AUC,
    _AVERAGE_PRECISION,
    _KS,
    ROC_AUC.rescaled(
        name="gini", definition="2 x ROC AUC - 1, also called Somers' D", scale=2, shift=-1
    ),
    _partial_auc("0.1"),
    _EQUAL_ERROR_RATE,
)
