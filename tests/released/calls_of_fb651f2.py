"""The calls that release fb651f2 added to those of `more_calls.py`, and the way to store them all.

Run on the release itself, `python -m tests.released.calls_of_fb651f2 tests/saved/COMMIT` writes the
table of each call, one file of each kind of table, and the public names with their arguments.
"""

import inspect
import sys
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import polars as pl

import clframe
from tests.released import calls, more_calls
from tests.released.calls import (
    AT_RANDOM,
    CLUSTERED,
    COUNTS,
    FEW,
    FIXED_COSTS,
    GATE,
    MISSING,
    MONTHLY,
    PET_SCORES,
    PETS,
    POLICY,
    ROW_COSTS,
    SCORES,
    SEARCHED,
    TOTALS,
    TRAILING,
    WEIGHTED,
    call,
    designs,
    then,
    under,
)
from tests.released.more_calls import (
    AMOUNTS,
    COMPLETE_SWEEP,
    DAILY,
    FITS,
    LABEL_FREE,
    MONEY,
    OF_PETS,
    RANKS,
    RIVAL_PETS,
    SWEEP,
    TAGS,
    WEEKS,
    WEIGHTED_SWEEP,
    WHOLE,
    WINTER,
)

ROW, TIME = pl.int_range(pl.len()), pl.col("time")
IN_WINTER = TIME.dt.date() < date(2025, 2, 24)
IN_MARCH = TIME.dt.month() == 3
IN_BAD_WEEK = TIME.dt.date().is_between(date(2025, 3, 10), date(2025, 3, 16))
IN_APP = pl.col("channel") == "app"


def with_more_columns(rows):
    """The synthetic rows, with columns for the roles that they lack."""
    pets = ["cat", "dog", "fish"]
    return rows.with_columns(
        fold=pl.col("customer") % 4,
        repeat=ROW % 2,
        in_winter=IN_WINTER,
        safety=(1 - pl.col("y_score")).round(2),
        blend=((pl.col("y_score") + pl.col("challenger")) / 2).round(3),
        challenger_flagged=pl.col("challenger") >= 0.4,
        answer=pl.when(ROW % 13 == 0).then(-1).otherwise(pl.col("flagged").cast(pl.Int32)),
        pet_answer=pl.when(ROW % 11 == 0).then(pl.lit("unsure")).otherwise("pet_pred"),
        pet_rival=pl.when(ROW % 5 == 0).then("pet").otherwise("pet_pred"),
        pet_or_null=pl.when(ROW % 17 > 0).then("pet"),
        pet_scores=pl.concat_list(f"p_{pet}" for pet in pets).list.to_array(3),
        pet_tags=pl.concat_list("pet", pl.when(ROW % 3 == 0).then("region")).list.drop_nulls(),
        pet_tags_pred=pl.concat_list(
            "pet_pred", pl.when(ROW % 6 < 2).then("region")
        ).list.drop_nulls(),
    )


def with_more_traffic(rows):
    """Eight copies at other times, so that a week has enough rows to show an incident."""
    hours = (TIME - TIME.min()).dt.total_hours()
    return pl.concat(
        rows.with_columns(
            time=TIME.min() + pl.duration(hours=(hours + copy * ROW * 37) % 2160),
            customer=pl.col("customer") + 1000 * copy,
        )
        for copy in range(8)
    )


def on(change, table_of):
    """A call on rows that were changed first."""
    return lambda rows: table_of(change(rows))


def after(incident, table_of):
    """A call on the rows with more traffic, after an incident has changed them."""
    return on(with_more_traffic, on(incident, table_of))


def replacing(column, where, value):
    """A change that gives a column another value in some rows."""
    return lambda rows: rows.with_columns(
        pl.when(where).then(value).otherwise(column).alias(column)
    )


def against_frame(method, *dropped, **options):
    """A call on the later rows, with the winter's rows as a frame of their own."""
    return lambda rows: getattr(rows.filter(~IN_WINTER).clf, method)(
        rows.filter(IN_WINTER).drop(dropped), **options
    )


def or_refusal(table_of):
    """The table of a call or, if the call is refused, a table of the kind of error."""

    def table_or_refusal(rows):
        try:
            return table_of(rows)
        except (clframe.SchemaError, clframe.DataError) as error:
            kind = "DataError" if isinstance(error, clframe.DataError) else "SchemaError"
            return pl.DataFrame({"error": [kind]})

    return table_or_refusal


def gate(table_of, *latests):
    """Whether `assert_passed` lets a table pass, for each value of `latest`."""

    def outcomes(rows):
        table = table_of(rows)
        passed = []
        for latest in latests:
            try:
                clframe.assert_passed(table, latest=latest)
            except clframe.CheckFailed:
                passed.append(False)
            else:
                passed.append(True)
        return pl.DataFrame({"passed": passed})

    return outcomes


MODELS = {"y_score": ["y_score", "challenger", "blend"]}
PREDICTIONS = {"y_score": None, "y_pred": ["flagged", "challenger_flagged"]}
PET_MODELS = PETS | {"y_pred": ["pet_pred", "pet_rival"]}
FOLDS, REPEATS = {"fold": "fold"}, {"fold": ["repeat", "fold"]}
UNITS, WRONG = {"unit": "customer"}, {"unscored": "wrong"}
LOWER = {"y_score": "safety", "direction": "lower"}
ABSTAINING = {"y_score": None, "y_pred": "answer", "abstain": -1}
ABSTAINING_PETS = PETS | {"y_pred": "pet_answer", "abstain": "unsure"}
PENDING = {"time": "time", "labelled_until": "2025-03-12"}
WASTE = clframe.metric("waste", pl.col("fp") / pl.col("tp"), better="lower", range=(0, 100))
AVERAGES = ("per_class", "macro", "weighted", "micro")
ASSUMPTIONS = (None, "calibration", "error_rates", "random_labels")

# Each method that gives a table from rows, with the arguments of a small call.
METHODS = {
    "report": {"metrics": FEW, "ci": 0.9},
    "sweep": {"thresholds": [0.3, 0.6], "metrics": FEW, "ci": 0.9},
    "confusion_matrix": {},
    "calibration": {"bins": 3, "ci": 0.9},
    "bands": {"bands": 4, "ci": 0.9},
    "pick_threshold": {"metrics": FEW},
    "check": {"at_least": {"recall": 0.4, "precision": 0.6}, "confidence": 0.9},
    "compare": {"challenger": "challenger"},
    # The release's default. Naming it is the changelog's step for keeping that ranking.
    "leaderboard": MODELS | {"metric": "mcc"},
    "weak_slices": {"columns": SEARCHED, "q": 0.5},
    "disparity": {"groups": "region"},
    "monitor": {"reference": WINTER, "time": "time", "every": "2w"},
    "estimate": {"reference": WINTER, "time": "time", "y_true": "y_true_or_null"},
    "explain_change": {"reference": WINTER, "time": "time", "by": "channel"},
    "labels_needed": {"within": 0.05},
    "audit_sample": {"n": 40},
    "decide": {},
}
# What each of them is tried with. A pair that does not work is held to its refusal.
FEATURES = {
    "defaults": {},
    "segments": {"by": "channel"},
    "windows": MONTHLY,
    "trailing": TRAILING,
    "totals": {"by": "channel", "totals": True},
    "weights": WEIGHTED,
    "clusters": CLUSTERED,
    "threshold_column": {"threshold": pl.when(IN_APP).then("cut"), "default_threshold": 0.35},
    "at": {"at": {"total_alert_rate": 0.2}},
    "classes": PET_SCORES | {"average": "per_class", "classes": ["cat", "fish"]},
    "macro": PET_SCORES | {"average": "macro"},
    "tags": TAGS | {"average": "per_class"},
    "models": MODELS,
    "folds": FOLDS,
    "repeats": REPEATS,
    "units": UNITS,
    "lower": LOWER,
    "abstain": ABSTAINING,
    "gaps": MISSING,
    "unscored_wrong": MISSING | WRONG,
    "labelled_until": PENDING,
}
# Some pairs need other arguments, such as a second model of the same kind as the first.
EXCEPTIONS = {
    ("sweep", "at"): {"thresholds": 101},
    ("sweep", "macro"): {"ci": None},
    ("pick_threshold", "unscored_wrong"): {"thresholds": 21},
    ("weak_slices", "macro"): {"metric": "precision", "q": 0.99},
    ("weak_slices", "unscored_wrong"): {"allow_unlabelled": True},
    ("compare", "classes"): {"challenger": RIVAL_PETS},
    ("compare", "macro"): {"challenger": RIVAL_PETS},
    ("compare", "tags"): {"challenger": {"a": "challenger", "b": pl.col("p_cat") * 0.8}},
    ("compare", "models"): {"y_score": "y_score", "challenger": ["challenger", "blend"]},
    ("compare", "lower"): {"direction": {"safety": "lower"}},
    ("compare", "abstain"): {"challenger": "challenger_flagged"},
    ("leaderboard", "classes"): PET_MODELS,
    ("leaderboard", "macro"): PET_MODELS,
    ("leaderboard", "tags"): PETS | {"y_true": "pet_tags", "y_pred": ["pet_tags_pred", "pet_tags"]},
    ("leaderboard", "lower"): {"y_score": ["safety", "blend"], "direction": {"safety": "lower"}},
    ("leaderboard", "abstain"): {"y_pred": ["answer", "challenger_flagged"]},
    ("leaderboard", "gaps"): {"y_score": ["y_score_or_null", "challenger"]},
    ("leaderboard", "unscored_wrong"): {"y_score": ["y_score_or_null", "challenger"]},
}


def arguments_of(method):
    return set(inspect.signature(getattr(clframe.Evaluation, method)).parameters)


def takes(method, options):
    """Whether a method has each of these options. Those that `report` does not name are roles."""
    return arguments_of("report").intersection(options) <= arguments_of(method)


def paired(method, feature):
    """A method with a feature. Of the rows that `decide` gives, every tenth is kept."""
    options = METHODS[method] | FEATURES[feature] | EXCEPTIONS.get((method, feature), {})
    table_of = call(method, **options)
    return or_refusal((lambda rows: table_of(rows)[::10]) if method == "decide" else table_of)


PAIRS = {
    f"{method}_with_{feature}": paired(method, feature)
    for method in METHODS
    for feature in FEATURES
    # `monitor` gained `totals` after the release.
    if takes(method, FEATURES[feature]) and (method, feature) != ("monitor", "totals")
}

ROLES = {
    **designs("folds_scores", "report", metrics=[*SCORES, *RANKS, "alerts"], ci=0.9, **FOLDS),
    **designs("folds_compare", "compare", "challenger", metrics=["f1", "roc_auc"], **REPEATS),
    **designs("folds_pick", "pick_threshold", by="channel", metrics=FEW, **FOLDS),
    "folds_pick_sure": call(
        "pick_threshold", maximize="recall", at_least={"precision": 0.4}, confidence=0.9, **FOLDS
    ),
    "folds_macro": call("report", average="macro", metrics=FEW, ci=0.9, **PETS, **REPEATS),
    "folds_at_totals": call("report", at={"fpr": 0.1}, metrics=FEW, **TOTALS, **FOLDS),
    "folds_with_gaps": call("check", confidence=0.9, **GATE, **MISSING, **FOLDS),
    "units_scores": call("report", by="region", metrics=SCORES, ci=0.9, **UNITS),
    "units_money": call(
        "report", metrics=[*AMOUNTS, "cost"], ci=0.9, **UNITS, **MONEY, **FIXED_COSTS
    ),
    "units_of_two_columns": call("report", unit=["customer", "channel"], **MISSING),
    "units_of_predictions": call("report", y_pred="flagged", cluster="region", ci=0.9, **UNITS),
    "units_lower": call("report", threshold=0.7, metrics=[*FEW, "roc_auc"], **UNITS, **LOWER),
    "clusters_of_two_columns": call("report", cluster=["customer", "channel"], ci=0.9),
    "lower_ranks": call("report", metrics=[*SCORES[:3], *RANKS], ci=0.9, **LOWER),
    "lower_sweep_all": call("sweep", "all", metrics=FEW, **LOWER),
    "lower_policy": under(call("pick_threshold", by="region", **LOWER), "report", **LOWER),
    "lower_named_bands": call("bands", {"stop": 0.3, "review": 0.7, "pass": None}, **LOWER),
    **designs("coverage", "report", by="channel", metrics="coverage", ci=0.9, **ABSTAINING),
    "abstain_wrong": call("report", metrics=[*COUNTS[:9], "mcc"], ci=0.9, **ABSTAINING, **WRONG),
    "abstain_any_other": call("report", **ABSTAINING | {"abstain": True}),
    "abstain_confusion": call(
        "confusion_matrix", labels=["cat", "dog", "fish"], **ABSTAINING_PETS, **WRONG
    ),
    **{
        f"abstain_{average}_{name}": call(
            "report", average=average, ci=0.9, **ABSTAINING_PETS, **options
        )
        for average in AVERAGES
        for name, options in {"apart": {}, "wrong": WRONG}.items()
    },
    "unscored_wrong_scores": or_refusal(call("report", metrics=SCORES[:2], **MISSING, **WRONG)),
    "labelled_until_duration": call("report", labelled_until="20d", **MONTHLY),
    "labelled_until_timedelta": call("report", labelled_until=timedelta(days=9), **MONTHLY),
    "labelled_until_date": call("report", labelled_until=date(2025, 3, 1), **MONTHLY),
    "time_as_text": call(
        "report", time=TIME.dt.strftime("%d/%m/%Y"), time_format="%d/%m/%Y", every="1mo"
    ),
    "time_as_text_guessed": call(
        "report", time=TIME.dt.strftime("%FT%T%:z"), time_zone="UTC", every="1q"
    ),
    "time_as_seconds": call("report", time=TIME.dt.epoch("s"), time_format="s", every="1mo"),
    "time_as_excel": call(
        "report", time=TIME.dt.epoch("s") / 86400 + 25569, time_format="excel", every="1mo"
    ),
    "time_as_date": call("report", time=TIME.dt.date(), every=timedelta(days=14), period="28d"),
    "time_zone_offset": call("report", time_zone="+05:30", **MONTHLY),
    "time_zone_hours": on(
        lambda rows: rows.filter(IN_MARCH & TIME.dt.day().is_between(8, 10)),
        call("report", time="time", time_zone="America/New_York", every="6h", metrics=FEW),
    ),
    "standing_roles": lambda rows: rows.clf(threshold=0.3, **WEIGHTED)(sample_weight=None).report(),
    "class_scores_as_arrays": call(
        "report",
        y_true="pet",
        y_score="pet_scores",
        labels=["cat", "dog", "fish"],
        average="macro",
        metrics=["f1", "roc_auc", "kappa_quadratic"],
    ),
    "class_thresholds": call(
        "report", threshold={"cat": 0.5, "dog": 0.4, "fish": 0.3}, average="per_class", **PET_SCORES
    ),
    "class_policy": under(
        more_calls.CALLS["classes_pick"], "report", average="macro", ci=0.9, **PET_SCORES
    ),
    "tag_lists": call("report", y_true="pet_tags", y_pred="pet_tags_pred", average="per_class"),
    "similar_keys": on(
        replacing("region", ROW < 50, pl.lit("North ")), call("report", by="region")
    ),
}

PET_COLUMNS = PET_SCORES["y_score"]
PET_GAPS = PET_SCORES | {"y_true": "pet_or_null"}
PET_AND_SCORE_GAPS = PET_GAPS | {
    "y_score": {pet: pl.when(ROW % 29 > 0).then(p) for pet, p in PET_COLUMNS.items()}
}
FEW_GAPS = {"y_true": pl.when(ROW % 40 > 0).then("y_true"), "y_score": "y_score_or_null"}
VERDICTS = {
    **{
        f"leaderboard_by_{name}": call("leaderboard", metric=metric, ci=0.8, **MODELS, **options)
        for name, metric, options in [
            ("roc_auc", "roc_auc", {"by": "region"}),
            ("average_precision", "average_precision", CLUSTERED),
            ("log_loss", "log_loss", WEIGHTED),
            ("amount_recall", "amount_recall", MONEY),
            ("own_metric", WASTE, {"threshold": 0.3}),
            ("roc_auc_of_folds", "roc_auc", REPEATS),
        ]
    },
    "leaderboard_predictions": call("leaderboard", metric="recall", **PREDICTIONS),
    "leaderboard_policy": under(POLICY, "leaderboard", by="region", **MODELS),
    "leaderboard_allowed": call(
        "leaderboard",
        metric="mcc",
        y_true="y_true_or_null",
        y_score=["y_score_or_null", "blend"],
        **AT_RANDOM,
    ),
    "bands_deciles": call("bands", **MONEY),
    "bands_edges": call("bands", [0.1, 0.5, 0.995], ci=0.9, **MONEY, **WEIGHTED),
    "bands_named": call("bands", {"stop": 0.7, "review": 0.3, "pass": None}, by="channel"),
    **designs("compare_margin", "compare", "blend", margin={"recall": 0.1, "roc_auc": 0.02}),
    **designs("compare_fits", "compare", "challenger", metrics=[*FITS, *LABEL_FREE, WASTE]),
    "compare_whole_rows": call(
        "compare",
        {pet: (pl.col(p) + (pl.col("pet_rival") == pet)) / 2 for pet, p in PET_COLUMNS.items()},
        average="macro",
        metrics=[*WHOLE, "mcc", "kappa"],
        labels=["fish", "dog", "cat"],
        **PET_SCORES,
    ),
    "compare_class_predictions": call("compare", "pet_rival", average="weighted", **PETS),
    "compare_class_gaps": call("compare", RIVAL_PETS, average="macro", **PET_AND_SCORE_GAPS),
    "compare_shares_allowed": call(
        "compare", "blend", allow_unscored=0.02, allow_unlabelled=0.2, **MISSING
    ),
    "check_every_kind_with_gaps": call(
        "check",
        at_least={"roc_auc": 0.7, "average_precision": 0.4, "ks": 0.3, "gini": 0.3, "mcc": 0.2}
        | {"amount_recall": 0.3, "partial_auc_0.1": 0.5, "coverage": 0.9, "total_alerts": 50},
        at_most={"brier": 0.2, "log_loss": 0.6, "ece": 0.2, "eer": 0.4, "cost": 9000, WASTE: 1},
        **FEW_GAPS,
        **MONEY,
        **ROW_COSTS,
    ),
    **{
        f"check_{average}_with_gaps": call(
            "check",
            at_least={"recall": 0.5, "f1": 0.5, "accuracy": 0.6, "mcc": 0.4, "roc_auc": 0.7},
            confidence=0.9,
            average=average,
            **PET_AND_SCORE_GAPS,
        )
        for average in AVERAGES
    },
    "check_class_bounds": call(
        "check",
        at_least={"recall": {"cat": 0.7, "dog": 0.9, "fish": 0.5}},
        average="per_class",
        **PETS,
    ),
    "pick_logit_own_metric": call("pick_threshold", minimize=WASTE, thresholds="logit"),
    "pick_with_shares_allowed": call(
        "pick_threshold",
        by="channel",
        at_least={"precision": 0.5},
        confidence=0.9,
        allow_unscored=0.05,
        allow_unlabelled=0.2,
        **MISSING,
    ),
    **designs("weak_log_loss", "weak_slices", SEARCHED, metric="log_loss", q=0.5),
    "weak_times": call("weak_slices", ["time", "blend"], metric="brier", depth=1, q=0.5),
    "disparity_intersections": call(
        "disparity", SEARCHED, against=("north", "web"), tolerance=0.5, ci=0.8, threshold=0.3
    ),
    "disparity_allowed": call("disparity", "channel", tolerance=0.3, **MISSING, **AT_RANDOM),
    **{
        f"confusion_normalized_{way}": call("confusion_matrix", normalize=way, **PET_SCORES)
        for way in ("true", "pred", "all")
    },
    "sweep_logit": lambda rows: rows.clf.sweep("logit", metrics=FEW)[::20],
    "sweep_exact_ci": call("sweep", 3, metrics=FEW, ci=0.9, ci_method="exact", zero_division=1),
    **{
        f"sweep_at_{name}": call("sweep", at={name: targets}, metrics=FEW, ci=0.9)
        for name, targets in {"specificity": [0.9], "fnr": [0.1, 0.5], "total_alerts": 50}.items()
    },
    "prevalence_column": call("report", by="channel", assume_prevalence="cut", ci=0.9),
    **designs("labels_for_scores", "labels_needed", 0.02, metrics=["mcc", "f1"], ci=0.9),
    "labels_for_ranks": call("labels_needed", 0.02, metrics=["roc_auc", "brier"], by="region"),
    "labels_for_policy": under(POLICY, "labels_needed", 0.1),
    "audit_seed": call("audit_sample", 60, by="region", seed=7, threshold=0.3, y_true=None),
    "audit_policy": under(POLICY, "audit_sample", 30),
    "audit_then_report": then(
        call("audit_sample", 300), "report", sample_weight="audit_weight", ci=0.9
    ),
    "decide_losses": lambda rows: rows.clf.decide(metrics=["log_loss", "brier"])[::10, -5:],
    "decide_classes": lambda rows: rows.clf.decide(metrics="log_loss", **PET_SCORES)[::10, -3:],
    "decide_tags": lambda rows: rows.clf.decide(**TAGS)[::10, -2:],
    "decide_at_in_windows": lambda rows: rows.clf.decide(at={"fpr": 0.1}, **MONTHLY)[::10, -3:],
    "explain_column": call("explain_change", "in_winter", by=SEARCHED, metric="f1", ci=0.8),
    "explain_frame": against_frame("explain_change", by="region", metric=WASTE),
    "explain_new_segment": on(
        replacing("region", IN_MARCH & IN_APP, pl.lit("east")),
        call("explain_change", "in_winter", by="region", **MISSING, **AT_RANDOM),
    ),
}

INCIDENTS = {
    "nothing": lambda rows: rows,
    "outage": lambda rows: rows.filter(~(IN_BAD_WEEK & IN_APP)),
    "thin_week": lambda rows: rows.filter(~IN_BAD_WEEK | (ROW % 10 == 0)),
    "stopped": lambda rows: rows.filter(~(IN_MARCH & IN_APP)),
    "new_segment": replacing("channel", IN_MARCH & (ROW % 4 == 0), pl.lit("shop")),
    "no_scores": replacing("y_score", IN_BAD_WEEK & IN_APP, None),
    "fewer_scores": replacing("y_score", IN_MARCH & (ROW % 4 == 0), None),
    "stuck_scores": replacing("y_score", IN_BAD_WEEK, 0.02),
    "higher_scores": replacing("y_score", IN_MARCH, pl.col("y_score").sqrt()),
    "worse_scores": replacing("y_score", IN_MARCH, pl.col("p_cat")),
    "better_scores": replacing("y_score", IN_MARCH, (pl.col("y_score") + pl.col("y_true")) / 2),
    "late_labels": replacing("y_true", IN_MARCH & (TIME.dt.day() > ROW % 40), None),
    "labels_of_alerts_only": replacing("y_true", IN_MARCH & (pl.col("y_score") < 0.5), None),
    "bad_reference_week": replacing("y_score", TIME.dt.week() == 4, pl.col("p_cat")),
}
LATE = {"y_true": pl.when(IN_WINTER | (ROW % 3 == 0)).then("y_true")}
NO_NEW_LABELS = {"y_true": pl.when(IN_WINTER).then("y_true")}
OVER_TIME = {
    **{
        f"monitor_after_{name}": after(incident, call("monitor", WINTER, by="channel", **WEEKS))
        for name, incident in INCIDENTS.items()
    },
    **{
        f"estimate_after_{name}": after(
            INCIDENTS[name], call("estimate", WINTER, **MONTHLY, **LATE)
        )
        for name in ("nothing", "new_segment", "higher_scores", "worse_scores", "stuck_scores")
    },
    "monitor_days_without_weekends": after(
        lambda rows: rows.filter(TIME.dt.weekday() < 6, ~IN_BAD_WEEK),
        call("monitor", WINTER, time="time", every="1d", metrics=["total_scored", "recall"]),
    ),
    "monitor_hours": after(
        lambda rows: rows.filter(TIME.dt.month() == 1, TIME.dt.hour() > 5),
        call("monitor", (None, "2025-01-25"), time="time", every="6h", metrics="total_alerts"),
    ),
    "monitor_allowed": after(
        INCIDENTS["fewer_scores"], call("monitor", WINTER, ci=0.9, **WEEKS, **LATE, **AT_RANDOM)
    ),
    "monitor_outage_against_untimed_frame": after(
        INCIDENTS["stopped"], against_frame("monitor", "time", by="channel", **WEEKS)
    ),
    "monitor_dates": call("monitor", (date(2025, 1, 13), date(2025, 3, 3)), **WEEKS),
    "monitor_column": call("monitor", "in_winter", **WEEKS),
    "monitor_expression": call("monitor", IN_APP, by="region"),
    "monitor_frame": against_frame("monitor", **WEEKS),
    "monitor_frame_as_one_window": against_frame("monitor", by="region"),
    "monitor_until_later": call("monitor", WINTER, until="2025-04-16", **WEEKS),
    "monitor_until_earlier": call(
        "monitor", WINTER, until=datetime(2025, 3, 12, 9, tzinfo=UTC), **WEEKS
    ),
    "monitor_policy": under(POLICY, "monitor", WINTER, **WEEKS),
    "monitor_without_labels": on(
        lambda rows: rows.drop("y_true"), call("monitor", WINTER, **WEEKS)
    ),
    **designs("monitor_psi", "monitor", WINTER, metrics="psi", y_score="amount", **WEEKS),
    "monitor_psi_of_text": or_refusal(
        call("monitor", WINTER, metrics="psi", y_score="region", **WEEKS)
    ),
    "monitor_psi_of_classes": call(
        "monitor", WINTER, metrics="psi", average="per_class", **WEEKS, **PET_SCORES
    ),
    **designs(
        "monitor_every_kind",
        "monitor",
        WINTER,
        metrics=[
            *SCORES[:2],
            "brier",
            "log_loss",
            *FITS,
            "f1",
            "lift",
            "alerts",
            "d_prime",
            "amount_recall",
            WASTE,
        ],
        time="time",
        every="2w",
        **MONEY,
    ),
    "monitor_micro_with_gaps": call("monitor", WINTER, average="micro", **WEEKS, **PET_GAPS),
    **{
        name: each
        for assume in ASSUMPTIONS
        for name, each in designs(
            f"estimate_assuming_{assume or 'any'}",
            "estimate",
            "in_winter",
            assume=assume,
            by="channel",
            metrics=[*FEW, "prevalence", "alerts"],
            ci=0.9,
            **LATE,
        ).items()
    },
    **{
        f"estimate_without_labels_assuming_{assume or 'any'}": call(
            "estimate", WINTER, assume=assume, **MONTHLY, **NO_NEW_LABELS
        )
        for assume in ASSUMPTIONS
    },
    "estimate_without_reference": call("estimate", assume="random_labels", by="region", **LATE),
    "estimate_frame": against_frame("estimate", by="region", **MISSING),
    "estimate_policy": under(POLICY, "estimate", "in_winter", **LATE),
    "estimate_bounds_of_counts": call("estimate", metrics=[*COUNTS[:-1], WASTE], **MISSING),
    "estimate_class_gaps": call("estimate", "in_winter", average="per_class", **PET_GAPS),
}

FINE_SWEEP = call("sweep", "logit", by="channel", metrics=LABEL_FREE, **MISSING)
DAILY_REPORT = call("report", threshold=0.3, metrics=LABEL_FREE, **DAILY, **MISSING)
CLASS_SWEEP = call("sweep", 11, by="region", average="per_class", metrics=FEW, **PET_SCORES)
FROM_SAVED = {
    "saved_report": then(COMPLETE_SWEEP, "report", by="region", threshold=0.3, ci=0.9),
    "saved_report_policy": lambda rows: COMPLETE_SWEEP(rows).clf.report(
        threshold=more_calls.CALLS["saved_pick"](rows)
    ),
    "saved_ranks": then(FINE_SWEEP, "report", metrics=[*SCORES[:3], *RANKS], ci=0.9),
    "saved_ranks_of_coarse_grid": then(SWEEP, "report", by="region", metrics="roc_auc"),
    "saved_at": then(FINE_SWEEP, "report", by="channel", at={"fpr": 0.1}),
    "saved_sweep": then(COMPLETE_SWEEP, "sweep", thresholds=[0.2, 0.5], by="region"),
    "saved_sweep_at": then(FINE_SWEEP, "sweep", at={"total_alert_rate": [0.1, 0.3]}),
    "saved_bands": then(FINE_SWEEP, "bands", bands=5, ci=0.9),
    "saved_bands_edges": then(COMPLETE_SWEEP, "bands", bands=[0.2, 0.5], by="region"),
    "saved_confusion": then(DAILY_REPORT, "confusion_matrix", by="channel"),
    "saved_labels_needed": then(DAILY_REPORT, "labels_needed", within=0.05, by="region"),
    "saved_coverage": then(DAILY_REPORT, "rollup", by="region", metrics="coverage", ci=0.9),
    "saved_unscored_wrong": then(call("report", by="region", **MISSING, **WRONG), "rollup"),
    "saved_exact_ci": then(DAILY_REPORT, "rollup", ci=0.9, ci_method="exact", zero_division=0),
    "saved_check_with_gaps": then(FINE_SWEEP, "check", at_least={"roc_auc": 0.7}),
    "saved_pick_sure": then(
        FINE_SWEEP, "pick_threshold", at_least={"precision": 0.5}, confidence=0.9, **AT_RANDOM
    ),
    "saved_lower": then(call("sweep", 11, by="region", **LOWER), "pick_threshold"),
    "saved_models": then(call("sweep", 5, by="region", **MODELS), "report", threshold=0.5),
    "saved_weighted_report": then(WEIGHTED_SWEEP, "report", threshold=0.4, **TOTALS),
    "saved_totals": then(call("report", **TOTALS), "rollup", by="region"),
    "saved_classes_check": then(OF_PETS, "check", average="micro", at_least={"f1": 0.6}),
    "saved_classes_chosen": then(OF_PETS, "rollup", average="weighted", classes=["cat", "dog"]),
    "saved_classes_pick": then(CLASS_SWEEP, "pick_threshold", average="per_class"),
    "saved_classes_ranks": then(CLASS_SWEEP, "report", average="macro", metrics="roc_auc"),
    "saved_bare_counts": then(
        lambda rows: POLICY(rows)["region", "tp", "fp", "fn", "tn"], "rollup"
    ),
    "saved_monitor_report": then(
        DAILY_REPORT, "monitor", reference=WINTER, every="1w", until="2025-04-14"
    ),
    "saved_monitor_psi": then(
        call("sweep", 21, metrics=LABEL_FREE, **WEEKS),
        "monitor",
        reference=WINTER,
        every="1w",
        metrics=["psi", "roc_auc"],
    ),
    "saved_monitor_outage": after(
        INCIDENTS["outage"],
        then(DAILY_REPORT, "monitor", reference=WINTER, by="channel", every="1w"),
    ),
    "saved_monitor_frame": lambda rows: DAILY_REPORT(rows.filter(~IN_WINTER)).clf.monitor(
        DAILY_REPORT(rows.filter(IN_WINTER)), every="1w"
    ),
    "saved_explain_with_gaps": then(
        DAILY_REPORT, "explain_change", reference=WINTER, by="channel", **AT_RANDOM
    ),
    **{
        f"saved_refused_by_{method}": or_refusal(then(SWEEP, method, **METHODS[method]))
        for method in ("calibration", "compare", "weak_slices", "estimate", "audit_sample")
    },
}

BY_CLASS = {"average": "macro", "ci": 0.9, "metrics": FEW}
# These aim at ways of computing that the calls above do not reach.
RARE_PATHS = {
    **designs("macro_at", "report", at={"fpr": 0.1}, **BY_CLASS, **PET_SCORES),
    **designs("macro_compare_at", "compare", RIVAL_PETS, at={"fpr": 0.1}, **BY_CLASS, **PET_SCORES),
    "macro_compare_matched": call(
        "compare", RIVAL_PETS, match="alerts", threshold=0.4, **BY_CLASS, **PET_SCORES
    ),
    "micro_at": call(
        "report", at={"fpr": 0.1}, average="micro", metrics=["f1", "roc_auc"], ci=0.9, **PET_SCORES
    ),
    "micro_exact_ci": call(
        "report", average="micro", metrics="accuracy", ci=0.9, ci_method="exact", **PETS
    ),
    "macro_zero_division": call(
        "report", threshold=0.99, zero_division=0, **BY_CLASS, **PET_SCORES
    ),
    "macro_abstain_any_other": call("report", **BY_CLASS, **ABSTAINING_PETS | {"abstain": True}),
    "units_of_classes": or_refusal(call("report", unit=ROW, **BY_CLASS, **PETS)),
    "macro_monitor_threshold": call(
        "monitor", WINTER, threshold=0.4, average="macro", **WEEKS, **PET_SCORES
    ),
    "macro_check_whole_rows": call(
        "check",
        at_least={"balanced_accuracy": 0.6, "top_2_accuracy": 0.8, "kappa": 0.4},
        at_most={"hamming_loss": 0.3},
        average="macro",
        **PET_AND_SCORE_GAPS,
    ),
    "tags_restated": call("report", assume_prevalence={"a": 0.1, "b": 0.3}, **BY_CLASS, **TAGS),
    "tags_exact_match_with_gaps": call(
        "check",
        at_least={"exact_match": 0.5},
        average="macro",
        **TAGS | {"y_score": {"a": "y_score_or_null", "b": "p_cat"}},
    ),
    "micro_weak_classes": call("weak_slices", SEARCHED, average="micro", q=0.99, **PETS),
    "classes_in_enum_order": call(
        "confusion_matrix",
        average="per_class",
        **PETS | {"y_true": pl.col("pet").cast(pl.Enum(["fish", "dog", "cat"]))},
    ),
    "confusion_of_two_labels": call("confusion_matrix", labels=[1, 0]),
    "long_trailing_windows": call("report", time="time", every="1d", period="70d", metrics=FEW),
    "long_trailing_sweep": call(
        "sweep", [0.3], time="time", every="1d", period="70d", metrics=FEW, **WEIGHTED
    ),
    "many_operating_points": call(
        "sweep",
        at={"total_alert_rate": [i / 100 for i in range(1, 100)]},
        metrics=FEW,
        ci=0.9,
        **CLUSTERED,
    ),
    "near_ties": call(
        "report", y_score=pl.col("y_score") + ROW % 7 * 2.0**-52, by="region", metrics=SCORES[:3]
    ),
    "single_precision_scores": call(
        "report", y_score=pl.col("y_score").cast(pl.Float32), threshold="cut"
    ),
    "clusters_of_text": call("report", cluster=pl.format("c{}", "customer"), ci=0.9),
    "clusters_below_zero": call("report", cluster=-pl.col("customer"), ci=0.9),
    "at_amounts_weighted": call(
        "report", at={"fpr": 0.1}, metrics=AMOUNTS, ci=0.9, **MONEY, **WEIGHTED
    ),
    "report_without_rows": on(lambda rows: rows.clear(), or_refusal(call("report"))),
    "check_fits_with_gaps": call("check", at_most={"observed_to_expected": 1.5}, **FEW_GAPS),
    "compare_margin_with_gaps": call(
        "compare", "blend", margin={"recall": 0.15}, threshold=0.3, **FEW_GAPS
    ),
    "compare_margin_of_folds": call("compare", "blend", margin={"recall": 0.15}, **FOLDS),
    "pick_bounds_with_gaps": call(
        "pick_threshold", by="region", maximize="recall", at_least={"precision": 0.8}, **FEW_GAPS
    ),
    "audit_most_rows": on(lambda rows: rows.head(150), call("audit_sample", 120, by="region")),
    "units_with_policy": under(POLICY, "report", **UNITS),
    "units_with_unripe_labels": call("report", **UNITS, **PENDING),
    "decide_tag_thresholds": lambda rows: rows.clf.decide(threshold={"a": 0.3, "b": 0.6}, **TAGS)[
        ::10, -2:
    ],
    "decide_classes_unscored_wrong": lambda rows: rows.clf.decide(**PET_AND_SCORE_GAPS, **WRONG)[
        :60, -2:
    ],
    "monitor_unripe_against_untimed_frame": against_frame("monitor", "time", every="1w", **PENDING),
    "saved_prevalence_column": then(
        call("report", by=["channel", "cut"]), "rollup", by="channel", assume_prevalence="cut"
    ),
    "saved_threshold_column": then(
        COMPLETE_SWEEP, "report", by="channel", threshold=pl.when(IN_APP).then(0.2).otherwise(0.5)
    ),
    "saved_without_threshold": then(
        more_calls.KINDS["report_without_threshold"],
        "rollup",
        metrics=["total_scored", "mean_score"],
    ),
    "saved_classes_in_order": then(OF_PETS, "rollup", labels=["fish", "dog", "cat"]),
    "saved_explain_weighted": then(
        call("report", by="region", **WEEKS, **WEIGHTED),
        "explain_change",
        reference=WINTER,
        by="region",
    ),
}

GATES = {
    **{
        f"gate_after_{name}": gate(OVER_TIME[f"monitor_after_{name}"], None, "1w", "4w")
        for name in (
            "outage",
            "stopped",
            "new_segment",
            "stuck_scores",
            "worse_scores",
            "late_labels",
        )
    },
    "gate_of_check": gate(PAIRS["check_with_windows"], None),
    "gate_of_margin": gate(VERDICTS["compare_margin"], None),
    "gate_of_margin_with_gaps": gate(RARE_PATHS["compare_margin_with_gaps"], None),
    "gate_of_disparity": gate(VERDICTS["disparity_intersections"], None),
}

OTHER_FRAMES = {
    **{
        f"lazy_{method}": lambda rows, method=method: getattr(rows.lazy().clf, method)(
            **METHODS[method]
        ).collect()[:100]
        for method in METHODS
    },
    **{
        f"pandas_{method}": lambda rows, method=method: pl.from_pandas(
            getattr(rows.drop("^pet_.*$").to_pandas().clf, method)(**METHODS[method])
        )[:100]
        for method in METHODS
    },
    "arrays": lambda rows: clframe.evaluate(*rows["y_true", "y_score"].to_numpy().T).report(),
    "make_alerts": lambda rows: clframe.datasets.make_alerts(100, label_delay=timedelta(days=9)),
    "list_metrics": lambda rows: clframe.list_metrics(),
}


NEW_CALLS = {
    name: on(with_more_columns, table_of)
    for group in (
        PAIRS,
        ROLES,
        VERDICTS,
        OVER_TIME,
        FROM_SAVED,
        RARE_PATHS,
        GATES,
        OTHER_FRAMES,
    )
    for name, table_of in group.items()
}
CALLS = more_calls.CALLS | NEW_CALLS

KINDS = more_calls.KINDS | {
    "leaderboard": NEW_CALLS["leaderboard_with_segments"],
    "bands": NEW_CALLS["bands_deciles"],
    "labels_needed": NEW_CALLS["labels_needed_with_segments"],
    "report_of_folds": NEW_CALLS["report_with_folds"],
    "sweep_lower": NEW_CALLS["lower_sweep_all"],
    "sweep_at": NEW_CALLS["sweep_at_fnr"],
    "policy_of_classes": more_calls.CALLS["classes_pick"],
}

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    calls.write(folder, CALLS)
    for kind, table_of in KINDS.items():
        table_of(calls.synthetic_rows()).write_parquet(folder / f"{kind}.parquet")
