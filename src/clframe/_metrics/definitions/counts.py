"""The metrics of the four counts. A new one is one more entry in `METRICS`."""

from dataclasses import replace
from math import inf
from typing import Literal

import numpy as np
import polars as pl

from clframe._metrics.definitions.label_free import TOTAL_ALERT_RATE, TOTAL_ALERTS
from clframe._metrics.metric import (
    AsBinary,
    Inference,
    Interval,
    LargerShare,
    Metric,
    OverClasses,
    RowCount,
)
from clframe._metrics.uncertainty.counts import Proportion
from clframe._metrics.uncertainty.rate_ratios import RateRatio
from clframe._spec.plan import Constraint
from clframe._spec.schema import CELLS
from clframe._spec.types import Array
from clframe._stats.confusion import CONFUSION, ConfusionAndThreshold, Costs, cost_of_each_row
from clframe._stats.counts import cell_cost, cost_if_whole_class
from clframe._stats.missing_rows import MissingWeights, range_of_missing_costs
from clframe._stats.populations import ALL_ROWS
from clframe._stats.summary import Summary

tp, fp, fn, tn = map(pl.col, CELLS)
positives, negatives = tp + fn, fp + tn
alerts, silent = tp + fp, fn + tn
total = positives + negatives
recall, specificity = tp / positives, tn / negatives
# Exactly zero for a model that knows nothing, which sums of rates would not be.
covariance = tp * tn - fp * fn

# Sums over a slice's classes, of which `positives` is one's size and `alerts` its predictions.
_MARGINS = {
    "right": tp,
    "rows": positives,
    "predictions": alerts,
    "by_chance": positives * alerts,
    "actual_squares": positives**2,
    "predicted_squares": alerts**2,
}
_right, _rows, _predictions, _by_chance, _actual_squares, _predicted_squares = map(pl.col, _MARGINS)
_beyond_chance = _right * _rows - _by_chance


def _of_margins(formula: pl.Expr) -> OverClasses:
    def growth(rows: Array, more: Array) -> dict[str, tuple[Array, ...]]:
        products = dict.fromkeys(list(_MARGINS)[3:], (0 * more, (rows + more) ** 2 - rows**2))
        return {"right": (0 * more, more), "rows": (more,), "predictions": (more,), **products}

    return OverClasses(formula, _MARGINS, growth_bounds=growth)


def proportion(
    name: str,
    part: str,
    whole: str,
    better: Literal["higher", "lower"] | None,
    meaning: str,
    aliases: str = "",
    constraint: Constraint | None = None,
) -> Metric:
    """`part` and `whole` are sums of cells, written as in "tp + fn"."""
    cells = Proportion(tuple(part.split(" + ")), tuple(whole.split(" + ")))
    above, below = (
        sum(map(pl.col, each[1:]), pl.col(each[0])) for each in (cells.numerator, cells.denominator)
    )
    written = " / ".join(f"({each})" if "+" in each else each for each in (part, whole))
    return Metric(
        name,
        f"{meaning}: {written}",
        above / below,
        better,
        aliases=tuple(aliases.split()),
        interval_form=cells,
        constraint=constraint,
    )


def _correlation(covariance: pl.Expr, actual: pl.Expr, predicted: pl.Expr) -> pl.Expr:
    """Zero if the prediction never varies, and undefined only if the truth never does."""
    value = (covariance / (actual * predicted).sqrt()).clip(-1, 1)
    return pl.when(actual > 0).then(pl.when(predicted > 0).then(value).otherwise(0.0))


def _probit(rate: pl.Expr) -> pl.Expr:
    def inverse_normal(rates: pl.Series) -> pl.Series:
        from scipy.special import ndtri

        return pl.Series(ndtri(rates.to_numpy()))

    return rate.map_batches(inverse_normal, pl.Float64, is_elementwise=True)


def _cost_bounds(summary: Summary, value: Array, missing: MissingWeights) -> Interval:
    """With costs from columns: each missing row costs no more than the dearest of its slice."""
    least, most = range_of_missing_costs(summary)[:, summary.get(CONFUSION).slice]
    return value + least * missing.total, value + most * missing.total


def _f_score(beta: str) -> Metric:
    hits = (1 + float(beta) ** 2) * tp
    return Metric(
        f"f{beta}",
        "Harmonic mean of precision and recall. Any beta works, as f2 or f0.5",
        hits / (hits + float(beta) ** 2 * fn + fp),
        "higher",
        is_monotone=True,
        family=("f{}", _f_score),
    )


_HITS, _FALSE_ALARMS = Proportion(("tp",), ("tp", "fn")), Proportion(("fp",), ("fp", "tn"))
_ALL = "tp + fp + fn + tn"
_cost = cell_cost("tp") + cell_cost("fp") + cell_cost("fn") + cell_cost("tn")

ACCURACY = replace(
    proportion("accuracy", "tp + tn", _ALL, "higher", "Rows called right", "accuracy_score"),
    multiclass_form=_of_margins(_right / _rows),
)
PREVALENCE = proportion("prevalence", "tp + fn", _ALL, None, "Rows that are positive")
RECALL = replace(
    proportion(
        "recall",
        "tp",
        "tp + fn",
        "higher",
        "Positives caught",
        "sensitivity tpr true_positive_rate recall_score",
        Constraint("positives"),
    ),
    pooled_gain=tp,
)
ALERTS = Metric(
    "alerts",
    "Alerts that have a label: tp + fp",
    alerts,
    None,
    (0, inf),
    interval_form=RowCount(Proportion(("tp", "fp"), CELLS)),
    is_count=True,
    including_unlabelled=TOTAL_ALERTS,
)

METRICS = (
    ACCURACY,
    Metric(
        "baseline_accuracy",
        "Accuracy of always calling the slice's larger class",
        pl.max_horizontal(positives, negatives) / total,
        None,
        (0.5, 1),
        # As uncertain as the prevalence, which it equals or mirrors.
        interval_form=LargerShare(Proportion(("tp", "fn"), CELLS)),
        multiclass_form=OverClasses(
            pl.col("largest") / _rows,
            {"rows": positives, "largest": (positives.max() / pl.len()).over("slice")},
        ),
    ),
    Metric(
        "balanced_accuracy",
        "Mean of recall and specificity",
        (recall + specificity) / 2,
        "higher",
        aliases=("balanced_accuracy_score",),
        is_monotone=True,
        multiclass_form=OverClasses(
            pl.when(pl.col("classes") > 1.5).then(pl.col("recalls") / pl.col("classes")),
            {"recalls": recall.fill_nan(0), "classes": (positives > 0) * 1.0},
        ),
        chance_level=0.5,
        chance_depends_on_classes=True,
        as_percentage=True,
    ),
    proportion(
        "specificity",
        "tn",
        "fp + tn",
        "higher",
        "Negatives left alone",
        "tnr true_negative_rate",
        Constraint("negatives", is_complement=True),
    ),
    proportion(
        "npv", "tn", "fn + tn", "higher", "Silences that are right", "negative_predictive_value"
    ),
    replace(_f_score("1"), aliases=("f1_score",)),
    PREVALENCE,
    RECALL,
    proportion(
        "precision",
        "tp",
        "tp + fp",
        "higher",
        "Alerts that are right",
        "ppv positive_predictive_value precision_score",
    ),
    Metric(
        "mcc",
        "Matthews correlation between label and prediction",
        _correlation(covariance, positives * negatives, alerts * silent),
        "higher",
        (-1, 1),
        aliases=("matthews_corrcoef",),
        is_monotone=True,
        multiclass_form=_of_margins(
            _correlation(
                _beyond_chance, _rows**2 - _actual_squares, _predictions**2 - _predicted_squares
            )
        ),
        chance_level=0,
        title="MCC",
    ),
    proportion(
        "fpr",
        "fp",
        "fp + tn",
        "lower",
        "Negatives that alert",
        "false_positive_rate",
        Constraint("negatives"),
    ),
    proportion(
        "fnr",
        "fn",
        "tp + fn",
        "lower",
        "Positives missed",
        "false_negative_rate",
        Constraint("positives", is_complement=True),
    ),
    proportion("fdr", "fp", "tp + fp", "lower", "Alerts that are wrong", "false_discovery_rate"),
    proportion("false_omission_rate", "fn", "fn + tn", "lower", "Silences that are wrong"),
    ALERTS,
    replace(
        proportion("alert_rate", "tp + fp", _ALL, None, "Labelled rows that alert"),
        including_unlabelled=TOTAL_ALERT_RATE,
    ),
    Metric(
        "lift",
        "Precision over prevalence",
        tp * total / (alerts * positives),
        "higher",
        (0, inf),
        chance_level=1,
    ),
    Metric(
        "youden_j",
        "Recall + specificity - 1",
        covariance / (positives * negatives),
        "higher",
        (-1, 1),
        chance_level=0,
        is_monotone=True,
        title="Youden's J",
    ),
    Metric(
        "markedness",
        "Precision + NPV - 1",
        covariance / (alerts * silent),
        "higher",
        (-1, 1),
        chance_level=0,
    ),
    Metric(
        "kappa",
        "Cohen's kappa: accuracy beyond chance agreement",
        2 * covariance / (alerts * negatives + positives * silent),
        "higher",
        (-1, 1),
        aliases=("cohen_kappa_score",),
        multiclass_form=_of_margins(_beyond_chance / (_rows * _predictions - _by_chance)),
        chance_level=0,
    ),
    proportion(
        "jaccard",
        "tp",
        "tp + fp + fn",
        "higher",
        "Hits among positives and alerts",
        "jaccard_score",
    ),
    Metric(
        "g_mean",
        "Geometric mean of recall and specificity",
        (recall * specificity).sqrt(),
        "higher",
    ),
    Metric(
        "lr_positive",
        "Recall over FPR",
        tp * negatives / (fp * positives),
        "higher",
        (0, inf),
        aliases=("positive_likelihood_ratio",),
        chance_level=1,
        interval_form=RateRatio(_HITS, _FALSE_ALARMS),
        title="LR+",
    ),
    Metric(
        "lr_negative",
        "FNR over specificity",
        fn * negatives / (tn * positives),
        "lower",
        (0, inf),
        aliases=("negative_likelihood_ratio",),
        chance_level=1,
        interval_form=RateRatio(
            Proportion(("fn",), _HITS.denominator), Proportion(("tn",), _FALSE_ALARMS.denominator)
        ),
        title="LR-",
    ),
    Metric(
        "diagnostic_odds_ratio",
        "(tp x tn) / (fp x fn)",
        tp * tn / (fp * fn),
        "higher",
        (0, inf),
        interval_form=RateRatio(_HITS, _FALSE_ALARMS, of_odds=True),
        chance_level=1,
    ),
    Metric(
        "d_prime",
        "Normal quantile of recall less that of FPR",
        _probit(recall) - _probit(fp / negatives),
        "higher",
        (-inf, inf),
        chance_level=0,
    ),
    Metric(
        "cost",
        "Sum over rows of weight x the cost of the row's outcome",
        _cost,
        "lower",
        (-inf, inf),
        is_sum=True,
        statistic=Costs(),
        inference=Inference(cost_of_each_row, worst_case_bounds=_cost_bounds),
        pooled_gain=-_cost,
    ),
    Metric(
        "baseline_cost",
        "Cost of never alerting or of always alerting, whichever is less",
        pl.min_horizontal(
            cost_if_whole_class("fn") + cost_if_whole_class("tn"),
            cost_if_whole_class("tp") + cost_if_whole_class("fp"),
        ),
        None,
        (-inf, inf),
        is_sum=True,
        statistic=Costs(),
        # No decision moves it.
        inference=Inference(
            lambda summary: np.zeros(len(summary.rows)), worst_case_bounds=_cost_bounds
        ),
    ),
    Metric(
        "net_benefit",
        "Hits per row, less false alarms per row x the odds of the threshold",
        pl.when(pl.col("threshold").is_between(0, 1, closed="left")).then(
            (tp - fp * pl.col("threshold") / (1 - pl.col("threshold"))) / total
        ),
        "higher",
        (-inf, 1),
        statistic=ConfusionAndThreshold(),
    ),
)


COVERAGE = Metric(
    "coverage",
    "Rows that the model gave an answer for, with a label or without",
    RECALL.formula,
    "higher",
    population=ALL_ROWS,
    interval_form=RECALL.interval_form,
    saved_columns=("total_scored",),
    multiclass_form=AsBinary(lambda classes: classes.first_class().get(ALL_ROWS), RECALL),
)
