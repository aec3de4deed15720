"""Policies for small segments, floors met on few alerts, and estimates for a half-blind model.

All rows are synthetic. Each score is the true probability, unless a design distorts it.
"""

import numpy as np
import polars as pl
from scipy.special import expit, logit, ndtr

import clframe
from benchmarks.markdown import show

COSTS = {"fp": 1, "fn": 20}
SEPARATION = 2.0


def draw_segments(random, sizes, prevalence, shifts):
    """Return rows in segments of these sizes, whose log-odds are shifted by `shifts`."""
    segment = np.arange(len(sizes)).repeat(sizes)
    y_true = random.random(len(segment)) < prevalence
    signal = random.normal(size=len(segment)) + SEPARATION * y_true
    log_odds = logit(prevalence) + SEPARATION * (signal - SEPARATION / 2)
    y_score = expit(log_odds + shifts[segment])
    return pl.DataFrame({"segment": segment, "y_true": y_true, "y_score": y_score})


def error_rates(thresholds, prevalence, shifts):
    """Return the exact recall and false positive rate of each segment on new rows."""
    log_odds = logit(np.clip(thresholds, 0, 1)) - shifts
    cut = (log_odds - logit(prevalence)) / SEPARATION + SEPARATION / 2
    return ndtr(SEPARATION - cut), ndtr(-cut)


def policy_cost(design, sizes, prevalence, shifts, runs=20):
    """Return the policy's cost on new rows, over that of one threshold picked on the same rows."""
    random = np.random.default_rng(0)
    sizes = np.asarray(sizes)

    def cost(thresholds):
        recall, fpr = error_rates(thresholds, prevalence, shifts)
        per_row = COSTS["fn"] * prevalence * (1 - recall) + COSTS["fp"] * (1 - prevalence) * fpr
        return (per_row * sizes).sum()

    ratios = []
    pooled_shares = []
    # Runs cannot be stacked as slices here, because they would be pooled with each other.
    for _ in range(runs):
        rows = draw_segments(random, sizes, prevalence, shifts).clf(costs=COSTS)
        policy = rows.pick_threshold(by="segment", minimize="cost")
        common = rows.pick_threshold(minimize="cost")["threshold"].item()
        ratios.append(cost(policy["threshold"].to_numpy()) / cost(common))
        pooled_shares.append(policy["notes"].str.contains("pooled").fill_null(False).mean())
    return {
        "segments": design,
        "pooled": np.mean(pooled_shares),
        "mean_cost_ratio": np.mean(ratios),
        "worst_cost_ratio": np.max(ratios),
    }


def precision_floor(size, runs=500, prevalence=0.05):
    """Return how often a floor of 0.7 on precision is ok, and on how few alerts."""
    shifts = np.zeros(runs)
    rows = draw_segments(np.random.default_rng(0), [size] * runs, prevalence, shifts)
    policy = clframe.evaluate(rows).pick_threshold(
        by="segment", maximize="recall", at_least={"precision": 0.7}
    )
    passed = policy.filter(status="ok")
    fewest_alerts = (passed["tp"] + passed["fp"]).min()
    return {"rows": size, "ok": len(passed) / runs, "fewest_alerts": fewest_alerts}


def recall_estimate(design, blind_share, new_prevalence, size, runs=60):
    """Return how often recall has an estimate, and how often its interval holds the truth.

    The reference has 2% positives. Of the new rows, only the alerts have a label.
    """
    random = np.random.default_rng(0)
    n_rows = 2 * size * runs
    is_reference = np.arange(n_rows) % 2 == 0
    y_true = random.random(n_rows) < np.where(is_reference, 0.02, new_prevalence)
    is_seen = y_true & (is_reference | (random.random(n_rows) >= blind_share))
    signal = random.normal(size=n_rows) + 2.5 * is_seen
    rows = pl.DataFrame(
        {
            "run": np.arange(n_rows) // (2 * size),
            "is_reference": is_reference,
            "y_true": y_true,
            "y_score": expit(logit(0.02) + 2.5 * (signal - 1.25)),
        }
    )
    options = {"by": "run", "threshold": 0.2, "metrics": "recall"}
    truth = rows.filter(~pl.col("is_reference")).clf.report(**options)["recall"]
    has_label = pl.col("is_reference") | (pl.col("y_score") >= 0.2)
    table = rows.with_columns(pl.when(has_label).then("y_true")).clf.estimate(
        "is_reference", **options
    )
    is_covered = (table["estimate_low"] <= truth) & (truth <= table["estimate_high"])
    return {
        "new_rows": design,
        "rows": size,
        "has_estimate": table["estimate"].is_not_null().mean(),
        "interval_holds_truth": is_covered.mean(),
    }


def main():
    """Print the three tables."""
    far_apart = np.array([-2.0, -1.0, 0.0, 1.0, 2.0])
    long_tail = 20_000 // np.arange(1, 201)
    mixed_sizes = [20_000] * 5 + [100] * 200
    designs = [
        ("200 of 100 rows, 2% positives", [100] * 200, 0.02, np.zeros(200)),
        ("500 of 30 rows, 10% positives", [30] * 500, 0.1, np.zeros(500)),
        ("200 of 100 to 20,000 rows, 2%", long_tail, 0.02, np.zeros(200)),
        ("40 of 600 rows, 2%", [600] * 40, 0.02, np.zeros(40)),
        ("5 of 20,000 rows that differ, 2%", [20_000] * 5, 0.02, far_apart),
        ("those 5, and 200 of 100 rows", mixed_sizes, 0.02, np.r_[far_apart, np.zeros(200)]),
    ]
    show(pl.DataFrame([policy_cost(*design) for design in designs]))
    show(pl.DataFrame([precision_floor(size) for size in (100, 500, 5000)]))
    changes = [
        ("unchanged", 0, 0.02),
        ("half as many positives", 0, 0.01),
        ("blind to half the positives", 0.5, 0.02),
        ("blind to a fifth", 0.2, 0.02),
    ]
    estimates = [recall_estimate(*change, size) for change in changes for size in (5000, 30_000)]
    show(pl.DataFrame(estimates))
