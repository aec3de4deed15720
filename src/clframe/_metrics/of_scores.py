"""Ranking and probability metrics, which need no threshold."""

from math import inf

import polars as pl

from clframe._metrics.metric import Metric

ordered, inverted = pl.col("ordered_pairs"), pl.col("inverted_pairs")
mass = pl.col("scored_mass")

METRICS = (
    Metric(
        "roc_auc",
        "Chance that a positive outranks a negative; a tie counts half",
        ordered / (ordered + inverted),
        "higher",
        needs="ranking",
    ),
    Metric(
        "average_precision",
        "Mean over positives of the precision at their score: steps, not trapezoids",
        pl.col("precision_sum") / pl.col("ranked_positives"),
        "higher",
        needs="ranking",
    ),
    Metric(
        "ks",
        "Kolmogorov-Smirnov: the widest gap, either way, between recall and FPR",
        pl.col("widest_gap"),
        "higher",
        needs="ranking",
    ),
    Metric(
        "roc_auc_ovo",
        "Hand and Till's mean ROC AUC over pairs of classes; averaged rows only",
        pl.col("pairwise_auc"),
        "higher",
        needs="class_pairs",
        multiclass=pl.col("pairwise_auc").first(),
    ),
    Metric(
        "brier",
        "Mean squared gap between probability and outcome",
        pl.col("brier_sum") / mass,
        "lower",
        needs="brier",
    ),
    Metric(
        "log_loss",
        "Mean of minus the log of the probability given to the actual class",
        pl.col("log_loss_sum") / mass,
        "lower",
        (0, inf),
        needs="log_loss",
        multiclass=pl.col("log_loss_of_positives").sum() / mass.first(),
    ),
    Metric(
        "ece",
        "Mean gap between observed and predicted over ten equal-width bins, by bin weight",
        pl.col("calibration_gap") / mass,
        "lower",
        needs="ece",
    ),
)
