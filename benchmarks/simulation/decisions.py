"""False verdicts of `compare`, false finds of `weak_slices`, and broken bounds of policies."""

import numpy as np
import polars as pl
from scipy.special import logit, ndtr
from scipy.stats import hypergeom, ttest_1samp, ttest_ind, ttest_rel

from benchmarks.simulation.population import Population

COMPARED = ["recall", "precision", "mcc", "roc_auc", "average_precision", "ks", "brier"]
COMPARED += ["log_loss", "ece"]


def equal_models(design, positives, runs, seed=0):
    """How often two equally good models differ at p <= 0.05: one slice's chance of a verdict."""
    population = Population(2.5, 0.01 if "down-sampled" in design else 0.05)
    frame, roles = population.sample(design, positives, runs, seed)
    table = frame.clf(**roles).compare(
        "twin", by="run", threshold=float(population.probability(1.65)), metrics=COMPARED
    )
    rates = table.group_by("metric", maintain_order=True).agg(
        (pl.col("p_value") <= 0.05).fill_null(False).mean()
    )
    return {"design": design, "positives": positives, **dict(rates.rows())}


def few_clusters(clusters, gain, runs, seed=0):
    """How often a test finds a difference in recall, with about 100 positives in each cluster."""
    random = np.random.default_rng(seed)
    cluster = np.arange(runs * clusters).repeat(random.poisson(100, runs * clusters))

    def noise(shared):
        return shared * random.normal(size=runs * clusters)[cluster] + random.normal(
            size=len(cluster)
        )

    first = noise(0.3)
    second = 0.8 * first + 0.6 * noise(0.3) + gain
    frame = pl.DataFrame(
        {"run": cluster // clusters, "cluster": cluster, "y_pred": first > 0, "twin": second > 0}
    )
    table = frame.clf(y_true=pl.lit(True), cluster="cluster").compare(
        "twin", by="run", metrics="recall"
    )
    gains = (
        frame.group_by("cluster").agg(pl.mean("twin") - pl.mean("y_pred")).sort("cluster")["twin"]
    )
    student = ttest_1samp(gains.to_numpy().reshape(runs, -1), 0, axis=1).pvalue
    return {
        "clusters": clusters,
        "gain": gain,
        "compare": (table["p_value"] <= 0.05).mean(),
        "t_test_on_clusters": (student <= 0.05).mean(),
    }


def matched_alerts(positives, gain, runs, seed=0):
    """The same at the champion's alerts, beside Fisher's test of the rows swapped in and out."""
    population = Population(2.5, 0.05)
    frame, _ = population.sample("plain", positives, runs, seed, gain=gain)
    threshold = float(population.probability(1.65))
    table = frame.clf.compare(
        "twin", by="run", threshold=threshold, match="alerts", metrics="recall"
    )
    old = pl.col("y_score") >= threshold
    new = pl.col("twin") >= table["challenger_threshold"].gather(frame["run"])
    swaps = frame.select("run", "y_true", old=old, new=new).filter(pl.col("old") != pl.col("new"))
    rows, positive, swapped_in, hits = (
        swaps.group_by("run")
        .agg(pl.len(), pl.sum("y_true", "new"), hits=(pl.col("y_true") & pl.col("new")).sum())
        .drop("run")
        .cast(pl.Int64)
        .to_numpy()
        .T
    )
    fisher = hypergeom(rows, positive, swapped_in)
    return {
        "positives": positives,
        "gain": gain,
        "compare": (table["p_value"] <= 0.05).mean(),
        "fisher_on_swaps": (np.minimum(fisher.cdf(hits), fisher.sf(hits - 1)) <= 0.025).mean(),
    }


def weak_clusters(clusters, drop, within, runs, seed=0):
    """How often a quarter of the clusters is found weak, or a quarter of the rows `within` each."""
    random, rejections = np.random.default_rng(seed), []
    cluster = np.arange(clusters).repeat(100)
    group = (np.arange(len(cluster)) if within else cluster) % 4
    for _ in range(runs):
        signal = 0.3 * random.normal(size=clusters)[cluster] + random.normal(size=len(cluster))
        frame = pl.DataFrame(
            {"cluster": cluster, "group": group, "y_pred": signal > drop * (group == 0) - 0.8}
        )
        table = frame.clf(y_true=pl.lit(True), cluster="cluster").weak_slices("group")
        rates = (
            frame.group_by("cluster", weak=pl.col("group") == 0)
            .agg(pl.mean("y_pred"))
            .sort("cluster")
        )
        test = ttest_rel if within else ttest_ind
        p_value = test(
            *(rates.filter(weak=side)["y_pred"] for side in (True, False)), alternative="less"
        ).pvalue
        rejections.append(
            (0 in table["group"] if drop else len(table) > 0, p_value <= 0.05 / (4 if drop else 1))
        )
    ours, student = np.mean(rejections, axis=0)
    return {
        "clusters": clusters,
        "within": within,
        "drop": drop,
        "weak_slices": ours,
        "t_test_on_clusters": student,
    }


def audit_gates(rows, rate, separation, runs, seed=0):
    """False passes of a floor just over the true recall, and certified floors that break."""
    population = Population(separation, 0.03)
    frame, roles, _ = population.audit(rows, rate, runs, seed)
    model, everyone = frame.clf(**roles), population.everyone()
    result = {"rows": rows, "rate": rate, "separation": separation}
    for side, alerts in (("below", 0.1), ("at", 0.05), ("above", 0.02)):
        truth = everyone.report(at={"total_alert_rate": alerts}).row(0, named=True)
        gate = model.check(
            by="run",
            threshold=truth["threshold"],
            at_least={"recall": truth["recall"] + 1e-6},
            confidence=0.95,
        )
        result[f"false_pass_{side}"] = (gate["status"] == "pass").mean()
    highest = everyone.report(at={"recall": 0.6})["threshold"].item()
    policy = model.pick_threshold(
        by="run", maximize="precision", at_least={"recall": 0.6}, confidence=0.95
    )
    return result | {
        "floor_breaks": (policy["threshold"] > highest).sum() / runs,
        "returns_threshold": policy["threshold"].count() / runs,
    }


def slice_search(design, metric, runs, seed=0):
    """Search three columns (71 groups) with no weak slice, and then with one weak pair."""
    population = Population(2.5, 0.01 if "down-sampled" in design else 0.05)
    threshold, outcomes = float(population.probability(1.65)), []
    for run in range(runs):
        frame, roles = population.sample(design, 1000, 1, [seed, run])
        random = np.random.default_rng([seed, run, 1])
        sizes = {"a": 6, "b": 4, "c": 3}
        keys = {k: random.integers(n, size=len(frame))[frame["cluster"]] for k, n in sizes.items()}
        frame = frame.with_columns(**keys)
        # In the pair, positives score 1.5 deviations lower; for precision, negatives higher too.
        shift = pl.when("y_true").then(-1.5).otherwise(1.0 if metric == "precision" else 0.0)
        shift = shift * population.separation * ((pl.col("a") == 0) & (pl.col("b") == 0))
        planted = 1 / (1 + (1 / pl.col("y_score") - 1) * (-shift).exp())
        none, reported = (
            frame.clf(**roles).weak_slices(
                list(sizes), y_score=score, threshold=threshold, metric=metric
            )
            for score in ("y_score", planted)
        )
        # A group that cannot contain rows of the pair is not weak at all.
        false = reported.filter((pl.col("a") > 0) | (pl.col("b") > 0))
        names = reported["slice"].to_list()
        outcomes.append(
            (
                len(none) > 0,
                len(false) / max(len(reported), 1),
                "a=0, b=0" in names,
                names == ["a=0, b=0"],
            )
        )
    columns = (
        "any_find_when_none_is_weak",
        "false_discovery_rate",
        "finds_the_pair",
        "and_nothing_else",
    )
    return {
        "design": design,
        "metric": metric,
        **dict(zip(columns, np.mean(outcomes, axis=0), strict=True)),
    }


def policies(design, bounded, confidence, runs, seed=0):
    """400 positives in 2%, classes three deviations apart, and a floor of 0.8 on one metric."""
    population = Population(3.0, 0.02)
    objective = {"precision": "recall", "recall": "precision"}[bounded]
    thresholds = []
    for start in range(0, runs, 250):
        frame, roles = population.sample(design, 400, min(250, runs - start), [seed, start], 0.2)
        policy = frame.clf(**roles).pick_threshold(
            by="run", maximize=objective, at_least={bounded: 0.8}, confidence=confidence
        )
        thresholds.append(policy["threshold"].drop_nulls().to_numpy())
    signal = (logit(np.concatenate(thresholds)) - logit(0.02)) / 3 + 1.5
    recall, false_alarms = ndtr(3 - signal), ndtr(-signal)
    truth = {"recall": recall, "precision": recall / (recall + 49 * false_alarms)}
    return {
        "design": design,
        "floor_on": bounded,
        "confidence": str(confidence or "none"),
        "breaks_floor": (truth[bounded] < 0.8).sum() / runs,
        "returns_threshold": len(signal) / runs,
        "mean_recall": pl.Series(truth["recall"]).mean(),
        "mean_precision": pl.Series(truth["precision"]).mean(),
    }
