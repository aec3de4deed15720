"""`estimate`, `labels_needed`, `audit_sample` and rare classes. All rows are synthetic."""

import numpy as np
import polars as pl
from scipy.special import expit, logit

import clframe  # noqa: F401

METRICS = ["prevalence", "recall", "precision"]


def scored(rows, runs, random, prevalence=0.05, apart=2.5, shift=0.0):
    """Scores that are calibrated at 5% and 2.5 apart. A shift of them keeps them so."""
    is_positive = random.random(rows * runs) < prevalence
    score = expit(2.5 * random.normal(is_positive * apart - 1.25) + logit(0.05) + shift)
    y_true = random.random(len(score)) < score if shift else is_positive
    return pl.DataFrame({"run": np.arange(runs).repeat(rows), "y_score": score, "y_true": y_true})


CHANGES = {
    "none": {},
    "scores lower": {"shift": -0.7},
    "scores higher": {"shift": 0.7},
    "base rate doubled": {"prevalence": 0.1},
    "broken model": {"apart": 1.5},
}
LABELLED = {
    "none": (0.0, 0.0),
    "a random 20%": (0.2, 0.2),
    "a random 50%": (0.5, 0.5),
    "a random 85%": (0.85, 0.85),
    "positives first": (0.02, 0.6),
    "negatives first": (0.6, 0.1),
}
"""The shares of the negatives and of the positives that have their label."""
CELLS = [(c, k) for c in CHANGES for k in LABELLED if c != "broken model" or "random" in k]
"""Those in which one of the three assumptions holds."""


def _against_truth(table, rows, **options):
    truth = rows.clf.report(by="run", metrics=METRICS, **options)
    table = table.join(
        truth.unpivot(METRICS, index="run", variable_name="metric"), ["run", "metric"]
    )
    value, low, high = map(pl.col, ("value", "estimate_low", "estimate_high"))
    error = pl.col("estimate") - value
    return (
        table.drop_nulls("value")
        .group_by("metric")
        .agg(
            coverage=value.is_between(low - 1e-12, high + 1e-12).mean(),
            error=(error**2).mean().sqrt(),
            width=(high - low).mean(),
            null=error.is_null().mean(),
            within_bounds=value.is_between(
                pl.col("lowest") - 1e-12, pl.col("highest") + 1e-12
            ).mean(),
        )
        .sort("metric")
    )


def estimates(rows, change, labelled, runs, assume=None, seed=0):
    """After a reference of ten times the rows, all labelled."""
    random = np.random.default_rng(seed)
    before, after = scored(10 * rows, runs, random), scored(rows, runs, random, **CHANGES[change])
    came = random.random(len(after)) < np.take(LABELLED[labelled], after["y_true"].cast(int))
    model = after.with_columns(pl.when(pl.Series(came)).then("y_true")).clf(threshold=0.3)
    table = model.estimate(before, by="run", metrics=METRICS, assume=assume)
    return _against_truth(table, after, threshold=0.3)


def judged(prevalence, right, labels, runs, has_score=False, rows=10_000, seed=0):
    """Compare prevalence intervals with ppi_py's, for a judge that is `right` so often.

    A random sample of the rows is labelled.
    """
    from ppi_py import ppi_mean_ci
    from scipy.special import ndtri

    random = np.random.default_rng(seed)
    y_true = random.random((runs, rows)) < prevalence
    apart = 2 * ndtri(right)
    score = expit(apart * random.normal((y_true - 0.5) * apart))
    output = score if has_score else score >= 0.5
    frame = pl.DataFrame(
        {
            "run": np.arange(runs).repeat(rows),
            "y_score" if has_score else "y_pred": output.ravel(),
            "y_true": y_true.ravel(),
        }
    ).with_columns(pl.when(pl.int_range(pl.len()) % rows < labels).then("y_true"))
    table = frame.clf.estimate(by="run", metrics="prevalence", assume="random_labels")
    ours = table.select("estimate_low", "estimate_high").to_numpy()
    theirs = np.array(
        [
            np.ravel(ppi_mean_ci(y[:labels] * 1.0, f[:labels] * 1.0, f[labels:] * 1.0, alpha=0.05))
            for y, f in zip(y_true, output, strict=True)
        ]
    )
    truth = y_true.mean(1)
    coverage, of_peer = (((e[:, 0] <= truth) & (truth <= e[:, 1])).mean() for e in (ours, theirs))
    width = np.diff(ours).mean() / np.diff(theirs).mean()
    design = {"prevalence": prevalence, "judge_right": right, "labels": labels, "score": has_score}
    return design | {"coverage": coverage, "ppi_py": of_peer, "width_over_ppi_py": width}


SCORES = {
    "good": (2.5, 1.0),
    "overconfident": (2.5, 3.0),
    "fair": (1.5, 1.0),
    "poor": (0.5, 1.0),
    "useless": (0.0, 1.0),
}
"""How far the classes are apart, and by what the logits are multiplied."""


def audits(scores, runs, labels=1000, prevalence=0.02, seed=0):
    """The error of an audit over that of a random sample, where 2% of 50,000 rows alert."""
    random, (apart, scale) = np.random.default_rng(seed), SCORES[scores]
    y_true = random.random(50_000) < prevalence
    score = expit(scale * (2.5 * random.normal(y_true * apart - 1.25) + logit(prevalence)))
    rows = pl.DataFrame({"y_true": y_true, "y_score": score})
    threshold = np.quantile(score, 1 - prevalence)
    options = {"threshold": threshold, "metrics": METRICS, "ci": 0.95}
    truth = rows.clf.report(**options).row(0, named=True)

    def reports(draw):
        samples = pl.concat(draw(run).with_columns(run=run) for run in range(runs))
        return samples.clf.report(by="run", sample_weight="audit_weight", **options)

    ours = reports(lambda run: rows.clf.audit_sample(labels, threshold=threshold, seed=run))
    plain = reports(lambda run: rows.sample(labels, seed=run).with_columns(audit_weight=1.0))
    result = {"scores": scores, "prevalence": prevalence}
    for name in METRICS:
        errors = [((table[name] - truth[name]) ** 2).mean() ** 0.5 for table in (ours, plain)]
        result[f"{name}_error"] = errors[0] / errors[1]
    covers = [
        ((ours[f"{n}_low"] <= truth[n]) & (truth[n] <= ours[f"{n}_high"])).mean() for n in METRICS
    ]
    return result | {"lowest_coverage": min(covers)}


def planned(metric, within, runs, seed=0):
    """The mean half-width of samples of the planned size, over the one that was asked for."""
    random, options = np.random.default_rng(seed), {"metrics": metric, "threshold": 0.3}
    rows = scored(20_000, 1, random).clf.labels_needed(within, **options)["rows_needed"].item()
    table = scored(rows, runs, random).clf.report(by="run", ci=0.95, **options)
    reached = (table[f"{metric}_high"] - table[f"{metric}_low"]).mean() / 2
    return {"metric": metric, "within": within, "rows": rows, "reached": reached / within}


def rare_classes(classes, rows, right, guesses, runs, seed=0):
    """Coverage of macro averages. The model is `right` so often, and else guesses."""
    random, shares = np.random.default_rng(seed), 1 / np.arange(1, classes + 1)
    shares /= shares.sum()
    wrong = shares if guesses == "by share" else np.full(classes, 1 / classes)
    matrix = (right * np.diag(shares) + (1 - right) * np.outer(shares, wrong)).ravel()
    pairs = pl.DataFrame(
        dict(zip(("y_true", "y_pred"), np.divmod(np.arange(classes**2), classes), strict=True))
    )
    options = {"average": "macro", "metrics": ["precision", "recall", "f1"]}
    truth = pairs.with_columns(w=matrix).clf.report(sample_weight="w", **options)
    drawn = pairs[random.choice(len(matrix), rows * runs, p=matrix)]
    table = drawn.with_columns(run=np.arange(runs).repeat(rows)).clf.report(
        by="run", ci=0.95, **options
    )
    result = {"classes": classes, "rows": rows, "right": right, "guesses": guesses}
    for name in options["metrics"]:
        result[name] = (
            (table[f"{name}_low"] <= truth[name]) & (truth[name] <= table[f"{name}_high"])
        ).mean()
    return result | {"f1_width": (table["f1_high"] - table["f1_low"]).mean()}
