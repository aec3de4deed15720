"""Calls whose results a release has stored, and the way to store them.

Run on the release itself, `python -m tests.released.calls tests/saved/COMMIT` writes the synthetic
input rows, the table of each call, and the public names with their arguments.
"""

import inspect
import json
import sys
from operator import attrgetter
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import numpy as np
import polars as pl

import clframe

# fmt: off
COUNTS = [
    "accuracy", "baseline_accuracy", "balanced_accuracy", "specificity", "npv", "f1", "prevalence",
    "recall", "precision", "mcc", "fpr", "fnr", "fdr", "false_omission_rate", "alerts",
    "alert_rate", "lift", "youden_j", "markedness", "kappa", "jaccard", "g_mean", "lr_positive",
    "lr_negative", "diagnostic_odds_ratio", "d_prime", "net_benefit",
]
# fmt: on
SCORES = ["roc_auc", "average_precision", "ks", "brier", "log_loss", "ece"]
MONEY = ["cost", "baseline_cost"]
FEW = ["recall", "precision", "mcc"]
OF_CLASSES = [*FEW, "accuracy", "baseline_accuracy", "balanced_accuracy", "kappa", "f1"]
PER_HIT = (pl.col("fp") / pl.col("tp")).alias("per_hit")

WEIGHTED, CLUSTERED = {"sample_weight": "weight"}, {"cluster": "customer"}
MONTHLY = {"time": "time", "every": "1mo"}
TRAILING = {"time": "time", "every": "1w", "period": "4w"}
TOTALS = {"by": ["region", "channel"], "totals": True}
FIXED_COSTS = {"costs": {"tp": 1, "fp": 5, "fn": 20, "tn": -0.5}}
ROW_COSTS = {"costs": {"fp": 15, "fn": "amount"}}
PETS = {"y_true": "pet", "y_pred": "pet_pred", "y_score": None}
PET_SCORES = {"y_true": "pet", "y_score": {"cat": "p_cat", "dog": "p_dog", "fish": "p_fish"}}
MISSING = {"y_true": "y_true_or_null", "y_score": "y_score_or_null"}
AT_RANDOM = {"allow_unlabelled": True, "allow_unscored": True}


def call(method, *args, **options):
    return lambda rows: getattr(rows.clf, method)(*args, **options)


def then(first, method, **options):
    """A call on the table of another."""
    return lambda rows: getattr(first(rows).clf, method)(**options)


def under(policy, method, *args, **options):
    """A call whose threshold is the table of another."""
    return lambda rows: getattr(rows.clf, method)(*args, threshold=policy(rows), **options)


def designs(name, method, *args, **options):
    """A call on plain rows, on weighted ones and on clustered ones."""
    return {
        name: call(method, *args, **options),
        f"{name}_weighted": call(method, *args, **options, **WEIGHTED),
        f"{name}_clustered": call(method, *args, **options, **CLUSTERED),
    }


def layouts(name, method, *args, **options):
    """A call by window, by trailing window and with totals."""
    return {
        f"{name}_windows": call(method, *args, **options, **MONTHLY, by="channel"),
        f"{name}_trailing": call(method, *args, **options, **TRAILING),
        f"{name}_totals": call(method, *args, **options, **TOTALS),
    }


POLICY = call("pick_threshold", by="region", maximize="f1", metrics=FEW)
WEEKLY = call("report", by=["region", "channel"], time="time", every="1w", metrics=FEW)
RECALL = {"by": "channel", "maximize": "recall", "metrics": FEW}
GATE = {"threshold": 0.3, "at_least": {"recall": 0.7, "mcc": 0.4}, "at_most": {"fpr": 0.2}}
SEARCHED = ["region", "channel"]

CALLS = {
    # report
    "report_defaults": call("report"),
    **designs("report_counts", "report", by="region", threshold=0.3, metrics=COUNTS),
    **designs("report_counts_ci", "report", by="channel", metrics=COUNTS, ci=0.95),
    **designs("report_scores", "report", by="region", metrics=SCORES),
    **designs("report_scores_ci", "report", by="channel", metrics=SCORES, ci=0.9),
    **layouts("report", "report", metrics=[*FEW, *SCORES]),
    "report_all_at_once_ci_weighted_clustered": call(
        "report",
        by="channel",
        totals=True,
        metrics=FEW,
        ci=0.95,
        **TRAILING,
        **WEIGHTED,
        **CLUSTERED,
    ),
    "report_exact_ci": call("report", by="region", metrics=FEW, ci=0.99, ci_method="exact"),
    "report_delong_ci": call(
        "report", by="channel", metrics="roc_auc", ci=0.95, ci_method="delong"
    ),
    "report_aliases_and_own_ci": call(
        "report", metrics=["tpr", "sensitivity", "tnr", "ppv", "f2", "f0.5", PER_HIT], ci=0.95
    ),
    "report_predictions": call("report", by="region", y_pred="flagged", metrics=FEW),
    "report_pos_label": call(
        "report", y_true="pet", pos_label=["cat"], y_score="p_cat", metrics=[*FEW, "roc_auc"]
    ),
    "report_time_zone": call("report", time_zone="Asia/Tokyo", metrics=FEW, **MONTHLY),
    "report_zero_division": call("report", by="region", threshold=2, metrics=FEW, zero_division=0),
    "report_threshold_column": call("report", by="region", threshold="cut", metrics=FEW),
    "report_policy": under(POLICY, "report", by="channel", metrics=FEW),
    "report_policy_with_gap": under(
        lambda rows: POLICY(rows).head(2), "report", by="region", default_threshold=0.4, metrics=FEW
    ),
    "report_fixed_costs_ci": call("report", by="region", metrics=MONEY, ci=0.95, **FIXED_COSTS),
    "report_row_costs_weighted": call("report", metrics=MONEY, **TOTALS, **ROW_COSTS, **WEIGHTED),
    "report_prevalence": call(
        "report", by="region", metrics=COUNTS + SCORES, assume_prevalence=0.02
    ),
    "report_prevalence_ci": call("report", metrics=FEW, ci=0.95, assume_prevalence=0.02),
    # several classes
    **{
        f"classes_{average}": call(
            "report",
            by="channel",
            average=average,
            metrics=[*OF_CLASSES, *SCORES[:2]],
            **PET_SCORES,
        )
        for average in ("per_class", "macro", "weighted", "micro")
    },
    "classes_pairs_and_losses_weighted": call(
        "report",
        average="macro",
        metrics=["roc_auc_ovo", "log_loss", "brier"],
        **PET_SCORES,
        **WEIGHTED,
    ),
    "classes_per_class_ci_clustered": call(
        "report", average="per_class", metrics=FEW, ci=0.95, **PETS, **CLUSTERED
    ),
    "classes_macro_ci_totals": call(
        "report", average="macro", metrics=OF_CLASSES, ci=0.95, **PETS, **TOTALS
    ),
    "classes_micro_trailing": call(
        "report", average="micro", metrics=OF_CLASSES, **PETS, **TRAILING
    ),
    # sweep
    "sweep_default_grid": call("sweep", metrics=FEW),
    **designs("sweep_list_ci", "sweep", [0.1, 0.3, 0.8], by="channel", metrics=FEW, ci=0.95),
    **layouts("sweep_grid", "sweep", 5, metrics=FEW),
    "sweep_all": call("sweep", "all", by="channel", metrics=[*FEW, "net_benefit"]),
    "sweep_all_row_costs_weighted": call("sweep", "all", metrics=MONEY, **ROW_COSTS, **WEIGHTED),
    "sweep_prevalence": call("sweep", 6, metrics=FEW, assume_prevalence=0.05),
    # rollup
    "rollup_counts_ci": then(WEEKLY, "rollup", by="region", metrics=COUNTS, ci=0.95),
    "rollup_trailing": then(WEEKLY, "rollup", every="1w", period="4w", metrics=FEW),
    "rollup_totals_fixed_costs": then(WEEKLY, "rollup", metrics=MONEY, **TOTALS, **FIXED_COSTS),
    "rollup_prevalence": then(WEEKLY, "rollup", metrics=FEW, assume_prevalence=0.02),
    "rollup_sweep_windows_weighted": then(
        call("sweep", 4, time="time", every="1d", metrics=FEW, **WEIGHTED),
        "rollup",
        every="1mo",
        metrics=FEW,
    ),
    "rollup_classes_clustered": then(
        call("report", by="region", average="per_class", metrics=FEW, **PETS, **CLUSTERED),
        "rollup",
        metrics=FEW,
    ),
    # confusion_matrix
    **designs("confusion", "confusion_matrix", threshold=0.3),
    **layouts("confusion", "confusion_matrix"),
    "confusion_policy": under(POLICY, "confusion_matrix"),
    "confusion_labels": call("confusion_matrix", labels=["fish", "dog", "cat"], **PETS),
    "confusion_class_scores": call("confusion_matrix", by="channel", **PET_SCORES),
    # calibration
    **designs("calibration_ci", "calibration", ci=0.95),
    **layouts("calibration", "calibration", bins=3),
    "calibration_logit": call("calibration", bins="logit"),
    "calibration_edges_weighted": call("calibration", bins=[0, 0.1, 0.5, 1], **WEIGHTED),
    # pick_threshold
    "pick_defaults": call("pick_threshold"),
    **layouts("pick", "pick_threshold", maximize="f1", metrics=FEW),
    "pick_bounds": call(
        "pick_threshold", at_least={"precision": 0.7}, at_most={"alerts": 60}, **RECALL
    ),
    "pick_infeasible": call(
        "pick_threshold", at_least={"precision": 0.99, "recall": 0.99}, **RECALL
    ),
    **designs(
        "pick_sure_precision",
        "pick_threshold",
        at_least={"precision": 0.4},
        confidence=0.9,
        **RECALL,
    ),
    "pick_sure_two_bounds_on_grid": call(
        "pick_threshold",
        at_least={"accuracy": 0.7},
        at_most={"fpr": 0.3},
        confidence=0.95,
        thresholds=21,
        **RECALL,
    ),
    "pick_shared_alerts": call("pick_threshold", shared_alerts=120, **RECALL),
    "pick_shared_alerts_cost_weighted": call(
        "pick_threshold",
        by="region",
        minimize="cost",
        shared_alerts=200,
        metrics=FEW,
        **ROW_COSTS,
        **WEIGHTED,
    ),
    "pick_fixed_costs_prevalence": call(
        "pick_threshold",
        by="channel",
        minimize="cost",
        metrics=FEW,
        assume_prevalence=0.1,
        **FIXED_COSTS,
    ),
    # check
    **designs("check_sure", "check", by="region", confidence=0.9, **GATE),
    **layouts("check", "check", **GATE),
    "check_policy_scores_and_cost": under(
        POLICY,
        "check",
        by="region",
        at_least={"roc_auc": 0.85},
        at_most={"cost": 1500},
        **ROW_COSTS,
    ),
    # compare
    **designs("compare_counts", "compare", "challenger", threshold=0.3, metrics=COUNTS),
    **designs("compare_scores", "compare", "challenger", by="channel", metrics=SCORES),
    **layouts("compare", "compare", "challenger", metrics=["recall", "roc_auc"]),
    "compare_match": call("compare", "challenger", by="region", match="alerts", metrics=FEW),
    "compare_own_threshold": call(
        "compare", "challenger", challenger_threshold=0.3, metrics=FEW, ci=0.8
    ),
    "compare_predictions": call(
        "compare", pl.col("challenger") >= 0.4, y_pred="flagged", metrics=FEW
    ),
    "compare_policy_row_costs": under(
        POLICY, "compare", "challenger", by="region", metrics=MONEY, **ROW_COSTS
    ),
    # weak_slices
    **designs("weak", "weak_slices", SEARCHED, threshold=0.3, metric="recall"),
    "weak_singles": call("weak_slices", SEARCHED, threshold=0.3, metric="fnr", depth=1, q=0.2),
    "weak_threshold_column": call(
        "weak_slices", SEARCHED, threshold="cut", metric="accuracy", q=0.2
    ),
    # rows that lack a label or a score
    "missing_report": call("report", by="region", metrics=[*FEW, *SCORES], **MISSING),
    "missing_sweep": call("sweep", 4, metrics=FEW, **MONTHLY, **MISSING),
    "missing_rollup": then(
        call("report", by="region", metrics=FEW, **MISSING), "rollup", metrics=FEW
    ),
    "missing_confusion": call("confusion_matrix", **MISSING),
    "missing_calibration": call("calibration", bins=3, **MISSING),
    "missing_pick": call("pick_threshold", by="channel", metrics=FEW, **MISSING),
    "missing_check": call("check", by="channel", **GATE, **MISSING),
    "missing_check_allowed": call("check", by="channel", allow_unscored=True, **GATE, **MISSING),
    "missing_compare": call("compare", "challenger", metrics=["recall", "roc_auc"], **MISSING),
    "missing_weak": call(
        "weak_slices", SEARCHED, threshold=0.3, metric="recall", **MISSING, **AT_RANDOM
    ),
}


def synthetic_rows(size=1200):
    """Two models with tied scores. The first is blind where the south meets the app."""
    random = np.random.default_rng(0)
    customer = random.integers(size // 4, size=size)
    region = random.choice(["north", "south", "west"], size // 4)[customer]
    channel = random.choice(["app", "web"], size)
    y_true = random.random(size) < random.beta(2, 6, size // 4)[customer]
    noise = 0.6 * random.normal(size=size // 4)[customer] + 0.8 * random.normal(size=size)
    blind = (region == "south") & (channel == "app")

    def probability(signal):
        return (1 / (1 + np.exp(3 - 2 * signal))).round(2).clip(0.01, 0.99)

    pets, pet = np.array(["cat", "dog", "fish"]), random.choice(3, size, p=[0.5, 0.35, 0.15])
    odds = np.exp(random.normal(size=(size, 3)) + 1.5 * np.eye(3)[pet])
    hours = np.datetime64("2025-01-01T00", "us") + random.integers(2160, size=size) * 3600 * 10**6
    rows = pl.DataFrame(
        {
            "time": pl.Series(hours).dt.replace_time_zone("UTC"),
            "customer": customer,
            "region": region,
            "channel": channel,
            "amount": random.lognormal(3.5, 1, size).round(2),
            "weight": np.where(y_true, 1, 3) * random.choice([0.5, 1, 2], size),
            "y_true": y_true.astype(np.int8),
            "y_score": probability(noise + y_true * np.where(blind, 0.3, 2.2)),
            "challenger": probability(0.8 * noise + 0.6 * random.normal(size=size) + y_true * 2.3),
            "cut": np.where(channel == "app", 0.25, 0.4),
            "pet": pets[pet],
            "pet_pred": pets[odds.argmax(1)],
            **{f"p_{name}": odds[:, i] / odds.sum(1) for i, name in enumerate(pets)},
        }
    )
    return rows.with_columns(
        flagged=pl.col("y_score") >= 0.4,
        y_true_or_null=pl.when(pl.Series(random.random(size) > 0.11)).then("y_true"),
        y_score_or_null=pl.when(pl.Series(random.random(size) > 0.03)).then("y_score"),
    )


def public_names():
    names = list(clframe.__all__)
    for module in ("datasets", "plot"):
        names += [f"{module}.{name}" for name in getattr(clframe, module).__all__]
    return names + [f"Evaluation.{name}" for name in vars(clframe.Evaluation) if name[0] != "_"]


def arguments(name):
    """Each argument of a public function: its position, if it has one, and its default."""
    function = attrgetter(name)(clframe)
    if not inspect.isfunction(function):
        return {}
    described = {
        parameter.name: (
            f"position {at}"
            if parameter.kind == parameter.POSITIONAL_OR_KEYWORD
            else parameter.kind.description
        )
        + ("" if parameter.default is parameter.empty else f", default {parameter.default!r}")
        for at, parameter in enumerate(inspect.signature(function).parameters.values())
    }
    if name == "Evaluation.report":
        # It goes by position now, and still by keyword.
        described["by"] = described["by"].replace("position 1", "keyword-only")
    return described


def write(folder, calls=CALLS):
    folder.mkdir()
    rows = synthetic_rows()
    rows.write_parquet(folder / "synthetic_rows.parquet")
    with ZipFile(folder / "tables.zip", "w") as archive:
        for name, table_of in calls.items():
            content = table_of(rows).write_ipc(None).getvalue()
            archive.writestr(ZipInfo(f"{name}.arrow"), content, ZIP_DEFLATED)
    surface = {name: arguments(name) for name in public_names()}
    (folder / "arguments.json").write_text(json.dumps(surface, indent=1) + "\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
