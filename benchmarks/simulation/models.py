"""Choosing a model: folds, the leaderboard and a cross-fitted threshold. All rows are synthetic."""

import numpy as np
import polars as pl
from scipy.special import expit, ndtr
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor

import clframe  # noqa: F401

LEARNERS = {
    "linear": LinearRegression,
    "tree": lambda: DecisionTreeRegressor(max_depth=4, random_state=0),
}


def _out_of_fold(learner, models, rows, folds, repeats, random):
    """Each model is fitted on five features of its own, all equally telling, and 15 useless."""
    y_true = random.random(rows) < 0.3
    features = random.normal(size=(models, rows, 20)) + 0.4 * y_true[:, None] * (np.arange(20) < 5)
    for repeat in range(repeats):
        fold, scores = random.permutation(rows) % folds, np.zeros((models, rows))
        for model_scores, x in zip(scores, features, strict=True):
            for k in range(folds):
                model_scores[fold == k] = (
                    LEARNERS[learner]().fit(x[fold != k], y_true[fold != k]).predict(x[fold == k])
                )
        columns = {f"model_{i}": model_scores for i, model_scores in enumerate(scores)}
        yield pl.DataFrame({"repeat": repeat, "fold": fold, "y_true": y_true, **columns})


def _runs(runs, *design):
    random = np.random.default_rng(0)
    return pl.concat(
        part.with_columns(run=run) for run in range(runs) for part in _out_of_fold(*design, random)
    )


def equal_learners(learner, folds, repeats, runs, rows=300):
    """How often two learners that are equally good differ at 5%, with the role and without."""
    frame = _runs(runs, learner, 2, rows, folds, repeats)
    result = {"learner": learner, "folds": folds, "repeats": repeats}
    for name, fold in (("with_fold", ["repeat", "fold"]), ("without", None)):
        table = frame.clf.compare(
            "model_1", y_score="model_0", by="run", metrics="roc_auc", fold=fold
        )
        result[name] = (table["p_value"] <= 0.05).mean()
    return result


def leaderboards(metric, fold, runs, models=20, rows=300):
    """How often the first of equally good models, and so a truly best one, is called worse."""
    names = [f"model_{i}" for i in range(models)]
    frame = _runs(runs, "linear", models, rows, 5, 1)
    if fold is None:
        # One test set, and models that are given.
        noise = np.random.default_rng(0).normal(size=(models, len(frame)))
        frame = frame.with_columns(
            **{
                n: 0.3 * (frame["y_true"] + e)
                for n, e in zip(names, map(pl.Series, noise), strict=True)
            }
        )
    table = frame.clf.leaderboard(y_score=names, by="run", metric=metric, fold=fold, threshold=0.3)
    return {
        "metric": metric,
        "fold": fold is not None,
        "called_worse": (table["status"] == "worse").mean(),
    }


def cross_fitted(positives, runs, prevalence=0.05, apart=2.0):
    """The F1 that a policy reports, beside the one that its threshold has in the population."""
    random, rows = np.random.default_rng(0), round(positives / prevalence)
    place = np.arange(rows * runs) % rows
    score = random.normal(apart * (place < positives))
    frame = pl.DataFrame(
        {
            "run": np.arange(runs).repeat(rows),
            "fold": place % 5,
            "y_true": place < positives,
            "y_score": expit(score),
        }
    )
    plain, crossed = (
        frame.clf.pick_threshold(by="run", maximize="f1", fold=fold) for fold in (None, "fold")
    )
    cut = np.log(crossed["threshold"] / (1 - crossed["threshold"])).to_numpy()
    tp, fp = prevalence * ndtr(apart - cut), (1 - prevalence) * ndtr(-cut)
    truth = (2 * tp / (tp + fp + prevalence)).mean()
    return {
        "positives": positives,
        "truth": truth,
        "without_fold": plain["f1"].mean(),
        "cross_fitted": crossed["f1"].mean(),
    }
