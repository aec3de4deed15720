"""How often a score beside `y_pred` is refused as a confidence. All rows are synthetic.

The check is of a whole frame, so the runs cannot be slices of one call. Their sums come from one
`group_by` of the scan's own terms, and each run's sums are then put to the check.
"""

import numpy as np
import polars as pl
from scipy.special import expit

from benchmarks.markdown import show
from clframe import DataError
from clframe._scan import confidence
from clframe._spec.plan import Field, Labelling, Model, Plan, Slicing

RUNS = 200
SIZES = (100, 300, 1000, 10_000)


def mistaken(random, shape, mean=0.0, spread=2.0, overconfidence=1.0):
    """Return labels, predictions and the confidence in those."""
    logits = random.normal(mean, spread, shape)
    y_true = random.random(shape) < expit(logits)
    return y_true, logits >= 0, expit(overconfidence * np.abs(logits))


def queue(random, shape, predict, truth=lambda score: score):
    """Return labels, predictions and true scores that all lie from 0.5 to 1."""
    score = random.uniform(0.5, 1, shape)
    y_true = random.random(shape) < truth(score)
    return y_true, predict(random, score, y_true), score


def at_random(random, score, y_true):
    return random.random(score.shape) < 0.5


def at_varying_thresholds(random, score, y_true):
    return score >= random.uniform(0.6, 0.9, score.shape)


def by_reviewer(random, score, y_true):
    return y_true ^ (random.random(score.shape) < 0.15)


def by_better_model(random, score, y_true):
    return 4 * (score - 0.75) + y_true + random.normal(0, 0.5, score.shape) > 0.5


def by_noisy_second_stage(random, score, y_true):
    return 2 * (score - 0.75) + 0.3 * y_true + random.normal(0, 0.3, score.shape) > 0


def correctness(random, shape):
    y_true, y_pred, score = mistaken(random, shape)
    return y_true == y_pred, y_pred, score


DESIGNS = {
    "confidence, balanced classes": mistaken,
    "confidence, 13% positives": lambda *given: mistaken(*given, mean=-3),
    "confidence, overconfident model": lambda *given: mistaken(*given, overconfidence=3),
    "confidence, underconfident model": lambda *given: mistaken(*given, overconfidence=0.4),
    "confidence, weak model": lambda *given: mistaken(*given, spread=0.7),
    "true score, thresholds that vary": lambda *given: queue(*given, at_varying_thresholds),
    "true score, a reviewer's y_pred": lambda *given: queue(*given, by_reviewer),
    "true score, a better model's y_pred": lambda *given: queue(*given, by_better_model),
    "true score, a second stage's y_pred": lambda *given: queue(*given, by_noisy_second_stage),
    "useless score": lambda *given: queue(*given, at_random, lambda score: 0.1),
    "reversed score": lambda *given: queue(*given, at_random, lambda score: 1.25 - score),
    "confidence against being right": correctness,
}


def share_refused(y_true, y_pred, score):
    """Return the share of runs that are refused. Each array has a row for each run."""
    label, prediction = (Field(name, pl.Boolean(), pl.col(name)) for name in ("y_true", "y_pred"))
    model = Model(Field("score", pl.Float64(), pl.col("score")), prediction_beside_score=prediction)
    plan = Plan(Labelling(label), (model,), Slicing())
    rows = pl.DataFrame(
        {
            "run": np.arange(RUNS).repeat(score.shape[1]),
            "actual": y_true.ravel(),
            "stated_label": y_pred.ravel(),
            "score": score.ravel(),
        }
    )
    terms = confidence.terms(model, "", plan.labelling, pl)
    sums = rows.select("run", "actual", **terms).group_by("run", "actual").sum()
    n_refused = 0
    for run_sums in sums.with_columns(counts=True).partition_by("run"):
        try:
            confidence.check_score_is_not_confidence(run_sums, plan)
        except DataError:
            n_refused += 1
    return n_refused / RUNS


def main():
    random = np.random.default_rng(0)
    rows = [
        {"input": name} | {f"{n} rows": share_refused(*draw(random, (RUNS, n))) for n in SIZES}
        for name, draw in DESIGNS.items()
    ]
    show(pl.DataFrame(rows))
