"""The check that a score of two classes is not the model's confidence in its predicted label.

Many libraries give a label with `max(p, 1 - p)`. Taken for the probability `p`, that number makes
a good model look useless. Its range of 0.5 to 1 does not prove the mistake, since the true scores
of a review queue can lie there too. The labels do: among predicted negatives, a higher confidence
goes with fewer positives, and at 0.5 the prediction tells nothing.

The check reads sums of the scan, so it costs no second pass. They are unweighted, because it is
the rows that are the evidence.
"""

from math import nan, sqrt
from types import ModuleType
from typing import NamedTuple

import polars as pl

from clframe._scan.units import is_positive_class
from clframe._spec.label_variants import NUMERIC_LABELS
from clframe._spec.plan import Field, Labelling, Model, Plan, is_text
from clframe._spec.types import AnyExpr
from clframe._stats.records import indicator, paired_models_by_prefix
from clframe.errors import DataError, code, column_code

_MAX_Z_AMONG_NEGATIVES = -3.0
"""Among predicted negatives, the score must fall with the label by this many standard errors."""
_MIN_Z_AMONG_POSITIVES = 1.0
"""Among predicted positives it must rise, which tells a confidence from a reversed score."""
_MAX_GAP_AT_HALF = 0.3
"""At a confidence of 0.5 a prediction is a guess, so both kinds hold about as many positives.

Where `y_pred` comes from a better model, the trends can diverge too, but they stay far apart.
"""


def terms(model: Model, prefix: str, labelling: Labelling, ns: ModuleType) -> dict[str, AnyExpr]:
    """Return the terms to sum for the check, for a model that has a prediction beside its score.

    They count the scores that no confidence could be, and give the moments of the scores among the
    predicted positives and the predicted negatives. `ns` is polars or narwhals.
    """
    prediction = model.prediction_beside_score
    assert prediction is not None
    score = ns.col(f"{prefix}score")
    is_in_range = (score >= 0.5) & (score <= 1)
    is_predicted_positive = is_positive_class(f"{prefix}stated_label", prediction, labelling, ns)

    sums = {"n_unlike_confidence": indicator(~is_in_range, ns).cast(ns.Int64)}
    for side, is_on_side in (("alert", is_predicted_positive), ("quiet", ~is_predicted_positive)):
        # Scores out of range are left out, as their squares might overflow.
        side_score = ns.when(is_on_side & is_in_range).then(score).otherwise(0.0)
        sums[f"{side}_count"] = indicator(side_score > 0, ns).cast(ns.Int64)
        sums[f"{side}_sum"] = side_score
        sums[f"{side}_sum_of_squares"] = side_score * side_score
    return sums


def check_score_is_not_confidence(sums: pl.DataFrame, plan: Plan) -> None:
    """Refuse a score that is a confidence, in one model and those that it is paired with.

    `sums` has the coded label `actual`, and `counts` for rows with both a score and a label.
    """
    models = paired_models_by_prefix(plan) | {"": plan.model}
    for prefix, model in models.items():
        if not (model.score and model.prediction_beside_score):
            continue
        if sums[f"{prefix}n_unlike_confidence"].sum() > 0:
            continue
        counted = sums.filter("counts")
        quiet = _fit_trend(counted, f"{prefix}quiet")
        alert = _fit_trend(counted, f"{prefix}alert")
        trends_diverge = quiet.z < _MAX_Z_AMONG_NEGATIVES and alert.z > _MIN_Z_AMONG_POSITIVES
        trends_meet = alert.rate_at_half - quiet.rate_at_half < _MAX_GAP_AT_HALF
        if trends_diverge and trends_meet:
            raise _confidence_error(model, plan.labelling)


class _Trend(NamedTuple):
    """The least-squares line of the label on the score, among the rows of one prediction."""

    z: float
    """The slope in standard errors, as in the Cochran-Armitage test for trend."""
    rate_at_half: float
    """The share of positives that the line gives at a score of 0.5."""


def _fit_trend(sums: pl.DataFrame, side: str) -> _Trend:
    """Return the trend on one side. It is NaN if the labels or the scores do not vary there."""
    positives = sums.filter("actual")
    n_rows = float(sums[f"{side}_count"].sum())
    n_positives = float(positives[f"{side}_count"].sum())
    if n_positives in (0, n_rows):
        return _Trend(nan, nan)
    mean = float(sums[f"{side}_sum"].sum()) / n_rows
    variance = float(sums[f"{side}_sum_of_squares"].sum()) / n_rows - mean**2
    # A smaller variance is rounding error.
    if variance < 1e-12:
        return _Trend(nan, nan)

    rate = n_positives / n_rows
    covariance = float(positives[f"{side}_sum"].sum()) / n_rows - rate * mean
    slope = covariance / variance
    standard_error = sqrt(rate * (1 - rate) / (n_rows * variance))
    return _Trend(z=slope / standard_error, rate_at_half=rate - slope * (mean - 0.5))


def _confidence_error(model: Model, labelling: Labelling) -> DataError:
    """Return the error, with the expression that turns the confidence into a probability."""
    score, prediction = model.score, model.prediction_beside_score
    assert score is not None
    assert prediction is not None
    column = column_code(score.name)
    is_positive = _code_for_positive_prediction(prediction, labelling)
    probability = code(
        polars=f"pl.when({is_positive}).then({column}).otherwise(1 - {column})",
        pandas=f"{column}.where({is_positive}, 1 - {column})",
    )
    return DataError(
        f"Score column {score.name!r} looks like the confidence in {prediction.name!r}: it is "
        "never below 0.5, and where the prediction is negative, a higher score means fewer "
        "positives. For the probability of the positive class, pass "
        f"y_score={probability}. If it is that "
        "already, pass y_pred=None."
    )


def _code_for_positive_prediction(prediction: Field, labelling: Labelling) -> str:
    """Return code for whether a row is predicted positive, to show in a message."""
    column = column_code(prediction.name)
    is_in = code(polars="is_in", pandas="isin")
    positives = list(labelling.positives or (1,))
    if prediction.dtype == pl.Boolean:
        true_is_positive = 1 in positives or not labelling.is_coded_like_labels(prediction)
        return column if true_is_positive else f"~{column}"
    if not is_text(prediction.dtype):
        return (
            f"{column} == {positives[0]!r}"
            if len(positives) == 1
            else f"{column}.{is_in}({positives})"
        )
    if labelling.positives:
        return f"{column}.{is_in}({list(map(str, positives))})"
    words = ["1", *(word for word, number in NUMERIC_LABELS.items() if number == 1)]
    lower_case = code(polars=".cast(pl.String).str.to_lowercase()", pandas=".str.lower()")
    return f"{column}{lower_case}.{is_in}({words})"
