"""The metrics that are meant for several classes, or for several labels on a row.

To add a metric, add an entry to `METRICS` with a `multiclass_form` of one of two kinds:

- `AsBinary`, if it is a binary metric of a problem that the classes make. Top-5 accuracy is the
  recall of "the row's class is among its five highest scores".
- `OverClasses`, if it is a function of sums over the classes, as weighted kappa is.

The form's `only_for` says what each row must have, and makes two-class calls refuse the metric.
It is "one label", "one prediction" (one label and one predicted class) or "labels" (a decision for
each class). The metric's own `formula` is then only a placeholder. The metric's `statistic` tells
the scan, which is the one pass over the rows, what to gather.
"""

from functools import partial

import numpy as np
import polars as pl

from clframe._metrics.definitions.counts import RECALL, fn, positives, proportion
from clframe._metrics.definitions.probabilities import ECE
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
from clframe._stats.summary import Summary
from clframe.errors import SchemaError

_NO_BINARY_FORMULA = pl.lit(None)


def _top_k_accuracy(k_text: str) -> Metric:
    """Return top-k accuracy for the k that is written in its name, as "5" in "top_5_accuracy"."""
    if not k_text.isdigit():
        raise SchemaError(f"top_{k_text}_accuracy needs a whole number, as in top_5_accuracy.")
    k = int(k_text)
    return Metric(
        name=f"top_{k_text}_accuracy",
        definition="Rows whose class is among so many highest scores. Any number works",
        formula=_NO_BINARY_FORMULA,
        better="higher",
        statistic=TopRanks(k),
        multiclass_form=AsBinary(
            problem=lambda classes: classes.right_within_top(k), metric=RECALL, only_for="one label"
        ),
        family=("top_{}_accuracy", _top_k_accuracy),
        as_percentage=True,
    )


def _weighted_kappa(name: str, power: int, weighted_by: str) -> Metric:
    """Return Cohen's weighted kappa, in which an error costs its distance in classes to a power.

    It is 1 minus the ratio of the observed disagreement to that of shuffled predictions.
    """
    statistic = Disagreement(power)
    return Metric(
        name=name,
        definition=(
            f"Cohen's kappa with each error weighted by {weighted_by} in the order of the classes"
        ),
        formula=_NO_BINARY_FORMULA,
        better="higher",
        range=(-1, 1),
        statistic=statistic,
        multiclass_form=OverClasses(
            formula=1 - pl.col("disagreement") / pl.col("by_chance"),
            terms={"disagreement": pl.col("disagreement"), "by_chance": pl.col("by_chance")},
            gradient=partial(_weighted_kappa_gradient, statistic),
            only_for="one prediction",
        ),
        chance_level=0,
    )


def _weighted_kappa_gradient(
    statistic: Disagreement, classes: AveragedSummary, actual: Array, predicted: Array
) -> Array:
    """Return the derivative of weighted kappa in each row's weight, by the quotient rule.

    `classes.per_class` has an entry for each class of each slice (group of rows). For every row,
    `actual` and `predicted` are the indices of the entries of its true and its predicted class.
    Both have shape `(n_rows,)`, as the result does.
    """
    per_class = classes.per_class.get(statistic)
    row_slices = classes.parent_slice[actual]

    def total_in_slice(column: str) -> Array:
        """Return for each row the sum of this column over the classes of the row's slice."""
        slice_totals = np.bincount(classes.parent_slice, per_class[column], len(classes))
        return slice_totals[row_slices]

    observed = total_in_slice("disagreement")
    by_chance = total_in_slice("by_chance")

    # Each class's place on the ordinal scale is repeated for every slice, to give one per entry.
    positions = np.resize(class_positions(classes.per_class), len(classes.per_class))

    # A row adds its own distance to the observed disagreement. To that of shuffled predictions it
    # adds its label's mean distance to all predictions, and its prediction's to all labels.
    observed_change = np.abs(positions[actual] - positions[predicted]) ** statistic.power
    chance_change = (
        per_class["to_predicted"].to_numpy()[actual] + per_class["to_actual"].to_numpy()[predicted]
    )
    return np.asarray((observed / by_chance * chance_change - observed_change) / by_chance)


def _all_labels_right(classes: AveragedSummary) -> Summary:
    """Return a binary problem in which every row is a positive, and alerts if no label is wrong.

    The recall of that problem is the share of rows that match exactly.
    """
    problem, _ = classes.sum_over_classes_per_row()
    return problem


def _hamming_growth_bounds(rows: Array, added: Array) -> dict[str, tuple[Array, ...]]:
    """Return what each sum of the Hamming loss can gain if rows of weight `added` are counted too.

    "wrong" has a least and a greatest gain, as none or all of them may be wrong. "rows" has one
    known gain. Neither depends on `rows`, the weight that is counted already.
    """
    return {"wrong": (0 * added, added), "rows": (added,)}


_auc_sum = pl.col("auc_sum").cast(pl.Float64)
_n_pairs = pl.col("pairs").cast(pl.Float64)

METRICS = (
    Metric(
        name="roc_auc_ovo",
        definition="Hand and Till's mean ROC AUC over pairs of classes",
        formula=_NO_BINARY_FORMULA,
        better="higher",
        statistic=ClassPairs(),
        multiclass_form=OverClasses(
            formula=_auc_sum / _n_pairs,
            terms={"auc_sum": _auc_sum, "pairs": _n_pairs},
            only_for="one label",
        ),
        chance_level=0.5,
        title="ROC AUC, one against one",
    ),
    _top_k_accuracy("5"),
    _weighted_kappa("kappa_linear", power=1, weighted_by="its distance"),
    _weighted_kappa("kappa_quadratic", power=2, weighted_by="its squared distance"),
    Metric(
        name="top_label_ece",
        definition="ECE of the predicted class's probability, against whether that class is right",
        formula=_NO_BINARY_FORMULA,
        better="lower",
        statistic=ScoreBins(bin_edges(10), is_of_distribution=True),
        multiclass_form=AsBinary(
            problem=AveragedSummary.top_labels, metric=ECE, only_for="one prediction"
        ),
        title="Top-label ECE",
    ),
    Metric(
        name="exact_match",
        definition="Rows with several labels whose every class is called right",
        formula=_NO_BINARY_FORMULA,
        better="higher",
        aliases=("subset_accuracy",),
        statistic=WholeRows(),
        multiclass_form=AsBinary(problem=_all_labels_right, metric=RECALL, only_for="labels"),
        as_percentage=True,
    ),
    proportion(
        name="hamming_loss",
        meaning="Labels called wrong",
        numerator="fp + fn",
        denominator="tp + fp + fn + tn",
        better="lower",
        # With one label and one prediction on each row, it is the share of rows that are wrong.
        multiclass_form=OverClasses(
            formula=pl.col("wrong") / pl.col("rows"),
            terms={"wrong": fn, "rows": positives},
            growth_bounds=_hamming_growth_bounds,
        ),
    ),
)
