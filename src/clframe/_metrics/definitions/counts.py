"""The metrics that are functions of the four counts tp, fp, fn and tn, also called the cells.

An *alert* is a row that is predicted positive. To add a metric, add an entry to `METRICS` at the
end of this file, with a polars expression over the counts as its formula:

    Metric(
        name="g_mean",
        definition="Geometric mean of recall and specificity",
        formula=(recall * specificity).sqrt(),
        better="higher",
    )

Its confidence interval and its paired test then follow from the formula. If it is the share of some
cells among others, declare it with `proportion(...)`, and it gets Wilson's interval. `Metric`
describes the optional fields.
"""

from dataclasses import replace
from math import inf
from typing import Any, Literal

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

# Expressions to build formulas from

tp = pl.col("tp")
fp = pl.col("fp")
fn = pl.col("fn")
tn = pl.col("tn")
positives = tp + fn
negatives = fp + tn
alerts = tp + fp
non_alerts = fn + tn
total = positives + negatives
recall = tp / positives
specificity = tn / negatives
# This is exactly zero for a model that knows nothing, which a sum of rates would not be.
covariance = tp * tn - fp * fn

_cost = cell_cost("tp") + cell_cost("fp") + cell_cost("fn") + cell_cost("tn")
_threshold = pl.col("threshold")


def proportion(
    *,
    name: str,
    meaning: str,
    numerator: str,
    denominator: str,
    better: Literal["higher", "lower"] | None,
    **fields: Any,
) -> Metric:
    """Return a metric that is the share of some cells among others.

    `numerator` and `denominator` are sums of cells, written as in "tp + fn". The metric's
    definition is `meaning` followed by that fraction. `fields` are further fields of `Metric`.
    """
    numerator_cells = tuple(numerator.split(" + "))
    denominator_cells = tuple(denominator.split(" + "))
    return Metric(
        name=name,
        definition=f"{meaning}: {_bracket_if_sum(numerator)} / {_bracket_if_sum(denominator)}",
        formula=_add_cells(numerator_cells) / _add_cells(denominator_cells),
        better=better,
        interval_form=Proportion(numerator_cells, denominator_cells),
        **fields,
    )


def _bracket_if_sum(text: str) -> str:
    return f"({text})" if "+" in text else text


def _add_cells(cells: tuple[str, ...]) -> pl.Expr:
    first, *rest = map(pl.col, cells)
    return sum(rest, start=first)


def _f_score(beta: str) -> Metric:
    """Return the F score for the beta that is written in its name, as "2" is in "f2"."""
    beta_squared = float(beta) ** 2
    weighted_tp = (1 + beta_squared) * tp
    return Metric(
        name=f"f{beta}",
        definition="Harmonic mean of precision and recall. Any beta works, as f2 or f0.5",
        formula=weighted_tp / (weighted_tp + beta_squared * fn + fp),
        better="higher",
        is_monotone=True,
        family=("f{}", _f_score),
    )


def _correlation(
    covariance: pl.Expr, label_variance: pl.Expr, prediction_variance: pl.Expr
) -> pl.Expr:
    """Return a correlation that is null for a constant label, and 0 for a constant prediction."""
    value = (covariance / (label_variance * prediction_variance).sqrt()).clip(-1, 1)
    value_or_zero = pl.when(prediction_variance > 0).then(value).otherwise(0.0)
    return pl.when(label_variance > 0).then(value_or_zero)


def _probit(rate: pl.Expr) -> pl.Expr:
    """Return the quantile of the standard normal distribution at a rate."""

    def inverse_normal(rates: pl.Series) -> pl.Series:
        from scipy.special import ndtri

        return pl.Series(ndtri(rates.to_numpy()))

    return rate.map_batches(inverse_normal, pl.Float64, is_elementwise=True)


def _cost_worst_case(summary: Summary, value: Array, missing: MissingWeights) -> Interval:
    """Return the least and the most total cost once rows without a label or an answer count.

    It is used when costs come from columns. Each missing row then costs no less than the cheapest
    missing row of its slice, and no more than the dearest.
    """
    cheapest, dearest = range_of_missing_costs(summary)[:, summary.get(CONFUSION).slice]
    return value + cheapest * missing.total, value + dearest * missing.total


def _zero_gradient(summary: Summary) -> Array:
    """Return zero for each row, for a metric that no decision of the model can move."""
    return np.zeros(len(summary.rows))


# With several classes, accuracy, MCC and kappa are functions of the diagonal and the margins of the
# confusion matrix. Each class adds these terms to the sums; `positives` is then the size of the
# class, and `alerts` is how often it is predicted.
_MARGIN_TERMS = {
    "right": tp,
    "rows": positives,
    "predictions": alerts,
    "by_chance": positives * alerts,
    "actual_squares": positives**2,
    "predicted_squares": alerts**2,
}
_right = pl.col("right")
_rows = pl.col("rows")
_predictions = pl.col("predictions")
_by_chance = pl.col("by_chance")
_multiclass_covariance = _right * _rows - _by_chance
_multiclass_label_variance = _rows**2 - pl.col("actual_squares")
_multiclass_prediction_variance = _predictions**2 - pl.col("predicted_squares")


def _from_margins(formula: pl.Expr) -> OverClasses:
    """Return the multiclass form of a metric whose formula reads the sums of `_MARGIN_TERMS`."""
    return OverClasses(formula, _MARGIN_TERMS, growth_bounds=_margin_growth_bounds)


def _margin_growth_bounds(rows: Array, added: Array) -> dict[str, tuple[Array, ...]]:
    """Return the least and the most that each sum gains from added rows, or its one known gain."""
    nothing = 0 * added
    gain_of_product = (nothing, (rows + added) ** 2 - rows**2)
    return {
        "right": (nothing, added),
        "rows": (added,),
        "predictions": (added,),
        "by_chance": gain_of_product,
        "actual_squares": gain_of_product,
        "predicted_squares": gain_of_product,
    }


# The metrics. Those that other code refers to have names, and the rest are written in `METRICS`.

_TRUE_POSITIVE_RATE = Proportion(("tp",), ("tp", "fn"))
_FALSE_POSITIVE_RATE = Proportion(("fp",), ("fp", "tn"))
_FALSE_NEGATIVE_RATE = Proportion(("fn",), ("tp", "fn"))
_TRUE_NEGATIVE_RATE = Proportion(("tn",), ("fp", "tn"))

ACCURACY = proportion(
    name="accuracy",
    meaning="Rows called right",
    numerator="tp + tn",
    denominator="tp + fp + fn + tn",
    better="higher",
    aliases=("accuracy_score",),
    multiclass_form=_from_margins(_right / _rows),
)
PREVALENCE = proportion(
    name="prevalence",
    meaning="Rows that are positive",
    numerator="tp + fn",
    denominator="tp + fp + fn + tn",
    better=None,
)
RECALL = proportion(
    name="recall",
    meaning="Positives caught",
    numerator="tp",
    denominator="tp + fn",
    better="higher",
    aliases=("sensitivity", "tpr", "true_positive_rate", "recall_score"),
    constraint=Constraint("positives"),
    pooled_gain=tp,
)
ALERTS = Metric(
    name="alerts",
    definition="Alerts that have a label: tp + fp",
    formula=alerts,
    better=None,
    range=(0, inf),
    interval_form=RowCount(Proportion(("tp", "fp"), CELLS)),
    is_count=True,
    including_unlabelled=TOTAL_ALERTS,
)
# In the population `ALL_ROWS`, every row is a positive that is caught if the model answered for it,
# so coverage is its recall. The registry lists it after the label-free metrics, not with these.
COVERAGE = Metric(
    name="coverage",
    definition="Rows that the model gave an answer for, with a label or without",
    formula=RECALL.formula,
    better="higher",
    population=ALL_ROWS,
    interval_form=RECALL.interval_form,
    saved_columns=("total_scored",),
    multiclass_form=AsBinary(lambda classes: classes.first_class().get(ALL_ROWS), RECALL),
)

# The first ten are the default columns of a report.
METRICS = (
    ACCURACY,
    Metric(
        name="baseline_accuracy",
        definition="Accuracy of always calling the slice's larger class",
        formula=pl.max_horizontal(positives, negatives) / total,
        better=None,
        range=(0.5, 1),
        # It is as uncertain as the prevalence, which it equals or mirrors.
        interval_form=LargerShare(Proportion(("tp", "fn"), CELLS)),
        multiclass_form=OverClasses(
            formula=pl.col("largest") / _rows,
            # Each class adds an equal share of the largest class's size, so the sum is that size.
            terms={"rows": positives, "largest": (positives.max() / pl.len()).over("slice")},
        ),
    ),
    Metric(
        name="balanced_accuracy",
        definition="Mean of recall and specificity",
        formula=(recall + specificity) / 2,
        better="higher",
        aliases=("balanced_accuracy_score",),
        is_monotone=True,
        # It is the mean recall of the classes that have rows, if there are at least two.
        multiclass_form=OverClasses(
            formula=pl.when(pl.col("classes") > 1.5).then(pl.col("recalls") / pl.col("classes")),
            terms={"recalls": recall.fill_nan(0), "classes": (positives > 0).cast(pl.Float64)},
        ),
        chance_level=0.5,
        chance_depends_on_classes=True,
        as_percentage=True,
    ),
    proportion(
        name="specificity",
        meaning="Negatives left alone",
        numerator="tn",
        denominator="fp + tn",
        better="higher",
        aliases=("tnr", "true_negative_rate"),
        constraint=Constraint("negatives", is_complement=True),
    ),
    proportion(
        name="npv",
        meaning="Predicted negatives that are right",
        numerator="tn",
        denominator="fn + tn",
        better="higher",
        aliases=("negative_predictive_value",),
    ),
    replace(_f_score("1"), aliases=("f1_score",)),
    PREVALENCE,
    RECALL,
    proportion(
        name="precision",
        meaning="Alerts that are right",
        numerator="tp",
        denominator="tp + fp",
        better="higher",
        aliases=("ppv", "positive_predictive_value", "precision_score"),
    ),
    Metric(
        name="mcc",
        definition="Matthews correlation between label and prediction",
        formula=_correlation(covariance, positives * negatives, alerts * non_alerts),
        better="higher",
        range=(-1, 1),
        aliases=("matthews_corrcoef",),
        is_monotone=True,
        multiclass_form=_from_margins(
            _correlation(
                _multiclass_covariance, _multiclass_label_variance, _multiclass_prediction_variance
            )
        ),
        chance_level=0,
        title="MCC",
    ),
    proportion(
        name="fpr",
        meaning="Negatives that alert",
        numerator="fp",
        denominator="fp + tn",
        better="lower",
        aliases=("false_positive_rate",),
        constraint=Constraint("negatives"),
    ),
    proportion(
        name="fnr",
        meaning="Positives missed",
        numerator="fn",
        denominator="tp + fn",
        better="lower",
        aliases=("false_negative_rate",),
        constraint=Constraint("positives", is_complement=True),
    ),
    proportion(
        name="fdr",
        meaning="Alerts that are wrong",
        numerator="fp",
        denominator="tp + fp",
        better="lower",
        aliases=("false_discovery_rate",),
    ),
    proportion(
        name="false_omission_rate",
        meaning="Predicted negatives that are wrong",
        numerator="fn",
        denominator="fn + tn",
        better="lower",
    ),
    ALERTS,
    proportion(
        name="alert_rate",
        meaning="Labelled rows that alert",
        numerator="tp + fp",
        denominator="tp + fp + fn + tn",
        better=None,
        including_unlabelled=TOTAL_ALERT_RATE,
    ),
    Metric(
        name="lift",
        definition="Precision over prevalence",
        formula=tp * total / (alerts * positives),
        better="higher",
        range=(0, inf),
        chance_level=1,
    ),
    Metric(
        name="youden_j",
        definition="Recall + specificity - 1",
        formula=covariance / (positives * negatives),
        better="higher",
        range=(-1, 1),
        chance_level=0,
        is_monotone=True,
        title="Youden's J",
    ),
    Metric(
        name="markedness",
        definition="Precision + NPV - 1",
        formula=covariance / (alerts * non_alerts),
        better="higher",
        range=(-1, 1),
        chance_level=0,
    ),
    Metric(
        name="kappa",
        definition="Cohen's kappa: accuracy beyond chance agreement",
        formula=2 * covariance / (alerts * negatives + positives * non_alerts),
        better="higher",
        range=(-1, 1),
        aliases=("cohen_kappa_score",),
        multiclass_form=_from_margins(_multiclass_covariance / (_rows * _predictions - _by_chance)),
        chance_level=0,
    ),
    proportion(
        name="jaccard",
        meaning="Hits among positives and alerts",
        numerator="tp",
        denominator="tp + fp + fn",
        better="higher",
        aliases=("jaccard_score",),
    ),
    Metric(
        name="g_mean",
        definition="Geometric mean of recall and specificity",
        formula=(recall * specificity).sqrt(),
        better="higher",
    ),
    Metric(
        name="lr_positive",
        definition="Recall over FPR",
        formula=tp * negatives / (fp * positives),
        better="higher",
        range=(0, inf),
        aliases=("positive_likelihood_ratio",),
        chance_level=1,
        interval_form=RateRatio(_TRUE_POSITIVE_RATE, _FALSE_POSITIVE_RATE),
        title="LR+",
    ),
    Metric(
        name="lr_negative",
        definition="FNR over specificity",
        formula=fn * negatives / (tn * positives),
        better="lower",
        range=(0, inf),
        aliases=("negative_likelihood_ratio",),
        chance_level=1,
        interval_form=RateRatio(_FALSE_NEGATIVE_RATE, _TRUE_NEGATIVE_RATE),
        title="LR-",
    ),
    Metric(
        name="diagnostic_odds_ratio",
        definition="(tp x tn) / (fp x fn)",
        formula=tp * tn / (fp * fn),
        better="higher",
        range=(0, inf),
        interval_form=RateRatio(_TRUE_POSITIVE_RATE, _FALSE_POSITIVE_RATE, of_odds=True),
        chance_level=1,
    ),
    Metric(
        name="d_prime",
        definition="Normal quantile of recall less that of FPR",
        formula=_probit(recall) - _probit(fp / negatives),
        better="higher",
        range=(-inf, inf),
        chance_level=0,
    ),
    Metric(
        name="cost",
        definition="Sum over rows of weight x the cost of the row's outcome",
        formula=_cost,
        better="lower",
        range=(-inf, inf),
        is_sum=True,
        statistic=Costs(),
        inference=Inference(gradient=cost_of_each_row, worst_case_bounds=_cost_worst_case),
        pooled_gain=-_cost,
    ),
    Metric(
        name="baseline_cost",
        definition="Cost of never alerting or of always alerting, whichever is less",
        formula=pl.min_horizontal(
            cost_if_whole_class("fn") + cost_if_whole_class("tn"),
            cost_if_whole_class("tp") + cost_if_whole_class("fp"),
        ),
        better=None,
        range=(-inf, inf),
        is_sum=True,
        statistic=Costs(),
        inference=Inference(gradient=_zero_gradient, worst_case_bounds=_cost_worst_case),
    ),
    Metric(
        name="net_benefit",
        definition="Hits per row, less false alarms per row x the odds of the threshold",
        formula=pl.when(_threshold.is_between(0, 1, closed="left")).then(
            (tp - fp * _threshold / (1 - _threshold)) / total
        ),
        better="higher",
        range=(-inf, 1),
        statistic=ConfusionAndThreshold(),
    ),
)
