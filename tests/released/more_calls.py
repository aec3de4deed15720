"""The calls that release 88e0991 added to those of `calls.py`, and the way to store them all.

Run on the release itself, `python -m tests.released.more_calls tests/saved/COMMIT` writes the table
of each call, one file of each kind of table, and the public names with their arguments.
"""

import sys
from pathlib import Path

import polars as pl

from tests.released import calls
from tests.released.calls import (
    CLUSTERED,
    FEW,
    FIXED_COSTS,
    GATE,
    MISSING,
    MONTHLY,
    PET_SCORES,
    PETS,
    POLICY,
    ROW_COSTS,
    SEARCHED,
    TOTALS,
    WEIGHTED,
    call,
    designs,
    layouts,
    then,
    under,
)

RANKS = ["gini", "partial_auc_0.1", "eer"]
FITS = ["calibration_slope", "calibration_intercept", "observed_to_expected", "mean_score"]
AMOUNTS = ["amount_caught", "amount_missed", "amount_alerted", "amount_recall", "amount_precision"]
LABEL_FREE = ["total_scored", "total_alerts", "total_alert_rate"]
WHOLE = ["top_2_accuracy", "kappa_linear", "top_label_ece", "hamming_loss", "log_loss"]
MONEY = {"amount": "amount"}
WINTER, WEEKS = (None, "2025-02-24"), {"time": "time", "every": "1w"}
TAGS = {
    "y_true": {"a": "y_true", "b": pl.col("pet") == "cat"},
    "y_score": {"a": "y_score", "b": "p_cat"},
}
RIVAL_PETS = {"cat": "p_cat", "dog": pl.col("p_dog") * 0.8, "fish": pl.col("p_fish") * 1.3}
DAILY = {"by": SEARCHED, "time": "time", "every": "1d"}
SUMS = ["total_scored", "total_alerts", "mean_score", *AMOUNTS[:3], "cost"]
SWEEP = call("sweep", 6, metrics=SUMS, **DAILY, **MONEY, **ROW_COSTS, **MISSING)
COMPLETE_SWEEP = call("sweep", [0.2, 0.3, 0.5], metrics=SUMS, **DAILY, **MONEY, **ROW_COSTS)
WEIGHTED_SWEEP = call("sweep", 6, metrics=SUMS[:2], by=SEARCHED, **WEIGHTED, **MISSING)
OF_PETS = call("report", by=SEARCHED, average="per_class", metrics=FEW, **PETS)

CALLS = calls.CALLS | {
    **designs("ranks_ci", "report", by="channel", metrics=RANKS, ci=0.9),
    **designs("fits_ci", "report", by="channel", metrics=FITS, ci=0.9),
    **designs("amounts_ci", "report", by="region", metrics=AMOUNTS, ci=0.9, **MONEY),
    **designs("label_free_ci", "report", by="region", metrics=LABEL_FREE, ci=0.9, **MISSING),
    **designs("at_ci", "report", by="channel", at={"fpr": 0.1}, metrics=FEW, ci=0.9),
    **designs("at_floor_ci", "report", at={"recall": 0.7}, metrics=AMOUNTS[3:], ci=0.9, **MONEY),
    **layouts("at_budget", "report", at={"total_alerts": 20}, metrics=FEW, **MISSING),
    **designs("gains_ci", "sweep", at={"total_alert_rate": [0.1, 0.3]}, metrics=FEW, ci=0.9),
    **designs("sweep_all_ci", "sweep", "all", metrics=FEW, ci=0.9),
    **designs("quantiles_ci", "calibration", bins=4, strategy="quantile", by="channel", ci=0.9),
    "restated_scores_ci": call("report", metrics=calls.SCORES, assume_prevalence=0.05, ci=0.9),
    "models": call("report", y_score=["y_score", "challenger"], metrics=["f1", "roc_auc"], ci=0.9),
    # several classes
    **{
        name: design_call
        for average in ("per_class", "macro", "weighted", "micro")
        for name, design_call in (
            designs(f"{average}_ci", "report", average=average, metrics=FEW, ci=0.9, **PETS)
            | designs(
                f"{average}_scores_ci",
                "report",
                average=average,
                metrics=["f1", "roc_auc", "brier"],
                threshold=0.4,
                ci=0.9,
                **PET_SCORES,
            )
            | designs(f"{average}_tags_ci", "report", average=average, metrics=FEW, ci=0.9, **TAGS)
            | designs(
                f"{average}_compare",
                "compare",
                RIVAL_PETS,
                average=average,
                metrics=["f1", "accuracy", "roc_auc"],
                **PET_SCORES,
            )
            | designs(f"{average}_weak", "weak_slices", SEARCHED, average=average, q=0.9, **TAGS)
        ).items()
    },
    **designs(
        "whole_rows_ci",
        "report",
        average="macro",
        metrics=WHOLE,
        labels=["fish", "dog", "cat"],
        ci=0.9,
        **PET_SCORES,
    ),
    "exact_match_ci": call("report", average="macro", metrics="exact_match", ci=0.9, **TAGS),
    "classes_chosen_restated": call(
        "report",
        average="macro",
        classes=["cat", "fish"],
        metrics=FEW,
        assume_prevalence={"cat": 0.2, "dog": 0.7, "fish": 0.1},
        ci=0.9,
        **PETS,
    ),
    "classes_at": call("report", average="macro", at={"fpr": 0.1}, metrics=FEW, **PET_SCORES),
    "classes_pick": call("pick_threshold", average="per_class", metrics=FEW, **PET_SCORES),
    # verdicts
    **designs("compare_at", "compare", "challenger", at={"fpr": 0.1}, by="channel"),
    **designs("compare_matched", "compare", "challenger", match="alerts", threshold=0.3),
    **designs("compare_amounts", "compare", "challenger", metrics=AMOUNTS[3:] + RANKS, **MONEY),
    **designs("disparity", "disparity", "region", threshold=0.3, by="channel"),
    "disparity_at_totals": call("disparity", "region", at={"fpr": 0.1}, by="channel", totals=True),
    "disparity_windows": call("disparity", "region", against="west", metrics="roc_auc", **MONTHLY),
    **designs("monitor", "monitor", WINTER, by="channel", threshold=0.3, **WEEKS),
    "monitor_at": call("monitor", WINTER, at={"fpr": 0.1}, metrics=["mcc", "roc_auc"], **WEEKS),
    "monitor_classes": call("monitor", WINTER, average="macro", **WEEKS, **PETS),
    "estimate_bounds": call("estimate", by="region", **MISSING),
    **designs("estimate", "estimate", WINTER, by="channel", **WEEKS, **MISSING),
    "explain": call("explain_change", WINTER, by="region", time="time"),
    "explain_at_weighted": call(
        "explain_change", WINTER, by="channel", at={"fpr": 0.2}, time="time", **WEIGHTED
    ),
    "explain_classes": call("explain_change", WINTER, average="per_class", time="time", **PETS),
    "weak_ranges": call("weak_slices", ["amount", "channel"], threshold=0.3, q=0.9),
    "decide_at": lambda rows: rows.clf.decide(by="region", at={"total_alerts": 30})[:200, -3:],
    "decide_policy": lambda rows: under(POLICY, "decide", **MISSING)(rows)[:200, -3:],
    # saved tables
    "saved_sums": then(SWEEP, "rollup", by="region", metrics=[*SUMS, *AMOUNTS[3:], "net_benefit"]),
    "saved_label_free_ci": then(SWEEP, "rollup", every="1mo", metrics=LABEL_FREE, ci=0.9),
    "saved_weighted": then(WEIGHTED_SWEEP, "rollup", metrics=[*FEW, *LABEL_FREE], **TOTALS),
    "saved_macro": then(OF_PETS, "rollup", by="channel", average="macro", metrics=["f1", "mcc"]),
    "saved_check": then(COMPLETE_SWEEP, "check", by="region", confidence=0.9, **GATE),
    "saved_pick": then(COMPLETE_SWEEP, "pick_threshold", by="region", minimize="cost"),
    "saved_pick_priced": then(COMPLETE_SWEEP, "pick_threshold", minimize="cost", **FIXED_COSTS),
    "saved_pick_shared": then(
        COMPLETE_SWEEP, "pick_threshold", by="region", maximize="recall", shared_alerts=200
    ),
    "saved_monitor": then(COMPLETE_SWEEP, "monitor", reference=WINTER, every="1w"),
    "saved_explain": then(COMPLETE_SWEEP, "explain_change", reference=WINTER, by="region"),
    "saved_disparity": then(COMPLETE_SWEEP, "disparity", groups="region", threshold=0.3),
}

KINDS = {
    "report": call("report", by="region", totals=True, ci=0.9, **MONTHLY, **CLUSTERED),
    "report_of_classes": OF_PETS,
    "report_of_models": call("report", by="region", y_score=["y_score", "challenger"]),
    "report_without_threshold": call("report", by="region", metrics=["total_scored", "mean_score"]),
    "sweep": call("sweep", 4, metrics=SUMS, **MONTHLY, **MONEY, **ROW_COSTS, **MISSING),
    "sweep_weighted": WEIGHTED_SWEEP,
    "sweep_of_all_scores": call("sweep", "all", metrics=FEW),
    "policy": POLICY,
    "confusion_matrix": call("confusion_matrix", by="channel"),
    "calibration": call("calibration", ci=0.9),
    "check": call("check", by="channel", **GATE),
    "compare": call("compare", "challenger"),
    "weak_slices": call("weak_slices", SEARCHED, threshold=0.3),
    "disparity": call("disparity", "region"),
    "monitor": call("monitor", WINTER, **WEEKS),
    "estimate": call("estimate", WINTER, time="time", **MISSING),
    "explain_change": CALLS["explain"],
}

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    calls.write(folder, CALLS)
    for kind, table_of in KINDS.items():
        table_of(calls.synthetic_rows()).write_parquet(folder / f"{kind}.parquet")
