"""Metrics that exist only for several classes. A new one is one more entry in `METRICS`."""

from dataclasses import replace

import numpy as np
import polars as pl

from clframe._metrics.definitions import probabilities
from clframe._metrics.definitions.counts import RECALL, proportion
from clframe._metrics.metric import AsBinary, Metric, OverClasses
from clframe._spec.thresholds import bin_edges
from clframe._spec.types import Array
from clframe._stats.between_classes import (
    ClassPairs,
    Disagreement,
    TopRanks,
    WholeRows,
    class_positions,
)
from clframe._stats.classes import AveragedSummary
from clframe._stats.probabilities import ScoreBins
from clframe.errors import SchemaError


def _top_accuracy(ranks: str) -> Metric:
    if not ranks.isdigit():
        raise SchemaError(f"top_{ranks}_accuracy needs a whole number, as in top_5_accuracy.")
    return Metric(
        f"top_{ranks}_accuracy",
        "Rows whose class is among so many highest scores. Any number works",
        pl.lit(None),
        "higher",
        statistic=TopRanks(int(ranks)),
        multiclass_form=AsBinary(
            lambda classes: classes.right_within_top(int(ranks)), RECALL, "one label"
        ),
        family=("top_{}_accuracy", _top_accuracy),
        as_percentage=True,
    )


def _weighted_kappa(name: str, power: int, distance: str) -> Metric:
    statistic = Disagreement(power)

    def gradient(classes: AveragedSummary, actual: Array, predicted: Array) -> Array:
        found, at = classes.per_class.get(statistic), classes.parent_slice[actual]
        seen, by_chance = (
            np.bincount(classes.parent_slice, found[n], len(classes))[at]
            for n in ("disagreement", "by_chance")
        )
        moved = found["to_predicted"].to_numpy()[actual] + found["to_actual"].to_numpy()[predicted]
        grade = np.resize(class_positions(classes.per_class), len(classes.per_class))
        distance = np.abs(grade[actual] - grade[predicted]) ** power
        return np.asarray((seen / by_chance * moved - distance) / by_chance)

    terms = {term: pl.col(term) for term in ("disagreement", "by_chance")}
    return Metric(
        name,
        f"Cohen's kappa with each error weighted by {distance} in the order of the classes",
        pl.lit(None),
        "higher",
        (-1, 1),
        statistic=statistic,
        multiclass_form=OverClasses(
            1 - terms["disagreement"] / terms["by_chance"],
            terms,
            gradient,
            only_for="one prediction",
        ),
        chance_level=0,
    )


_ECE = next(metric for metric in probabilities.METRICS if metric.name == "ece")
_PAIRS = {term: pl.col(term).cast(pl.Float64) for term in ("auc_sum", "pairs")}

METRICS = (
    Metric(
        "roc_auc_ovo",
        "Hand and Till's mean ROC AUC over pairs of classes",
        pl.lit(None),
        "higher",
        statistic=ClassPairs(),
        multiclass_form=OverClasses(
            _PAIRS["auc_sum"] / _PAIRS["pairs"], _PAIRS, only_for="one label"
        ),
        chance_level=0.5,
        title="ROC AUC, one against one",
    ),
    _top_accuracy("5"),
    _weighted_kappa("kappa_linear", 1, "its distance"),
    _weighted_kappa("kappa_quadratic", 2, "its squared distance"),
    Metric(
        "top_label_ece",
        "ECE of the predicted class's probability, against whether that class is right",
        pl.lit(None),
        "lower",
        statistic=ScoreBins(bin_edges(10), is_of_distribution=True),
        multiclass_form=AsBinary(AveragedSummary.top_labels, _ECE, "one prediction"),
        title="Top-label ECE",
    ),
    Metric(
        "exact_match",
        "Rows with several labels whose every class is called right",
        pl.lit(None),
        "higher",
        aliases=("subset_accuracy",),
        statistic=WholeRows(),
        multiclass_form=AsBinary(lambda classes: classes.each_row_once()[0], RECALL, "labels"),
        as_percentage=True,
    ),
    replace(
        proportion("hamming_loss", "fp + fn", "tp + fp + fn + tn", "lower", "Labels called wrong"),
        multiclass_form=OverClasses(
            pl.col("wrong") / pl.col("rows"),
            {"wrong": pl.col("fn"), "rows": pl.col("tp") + pl.col("fn")},
            growth_bounds=lambda _, more: {"wrong": (0 * more, more), "rows": (more,)},
        ),
    ),
)
