"""Seeded draws of a call and a small, awkward, synthetic frame.

Methods come from the table of capabilities, arguments from their signatures and metrics from the
registry. So a new method or metric is drawn at once, and a new argument fails until it has values.
"""

import inspect
import random
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from math import inf, nan

import polars as pl

import clframe
from clframe._call.capabilities import METHODS
from clframe._metrics.registry import METRICS

CLASSES = ["c", "a", "b"]
START = datetime(2025, 3, 3, tzinfo=UTC)
SCHEMA = {
    "id": pl.Int64,
    "g": pl.String,
    "h": pl.Int64,
    "ring": pl.Int64,
    "t": pl.Datetime("us", "UTC"),
    "is_early": pl.Boolean,
    "is_odd": pl.Boolean,
    "y": pl.Int64,
    "word": pl.String,
    "kind": pl.String,
    **dict.fromkeys(("guess", "guess_2"), pl.Int64),
    **dict.fromkeys(("called", "called_2"), pl.String),
    **dict.fromkeys(("s", "s_2", "cut", "w", "money"), pl.Float64),
    "narrow": pl.Float32,
    **{f"{name}_{label}": pl.Float64 for name in ("p", "q") for label in CLASSES},
    **{f"is_{label}": pl.Boolean for label in CLASSES},
}


def class_columns(prefix):
    return {label: f"{prefix}_{label}" for label in CLASSES}


# The roles, and a challenger that suits them.
TWO_CLASSES = [
    ({"y_true": "y", "y_score": "s"}, "s_2"),
    ({"y_true": "y", "y_score": "s"}, ["s_2", "narrow"]),
    ({"y_true": "word", "pos_label": "yes", "y_score": "narrow"}, "s_2"),
    ({"y_true": "y", "y_score": ["s", "s_2"]}, "narrow"),
    ({"y_true": "y", "y_pred": "guess"}, "guess_2"),
    ({"y_true": "y", "y_pred": "h", "abstain": True}, "guess_2"),
    ({"y_true": "kind", "pos_label": ["a", "b"], "labels": CLASSES, "y_score": "s"}, "s_2"),
]
MANY_CLASSES = [
    ({"y_true": "kind", "y_pred": "called"}, "called_2"),
    ({"y_true": "kind", "y_pred": "called", "labels": CLASSES}, "called_2"),
    ({"y_true": "kind", "y_pred": "called", "abstain": ["b"]}, "called_2"),
    ({"y_true": "kind", "y_score": class_columns("p")}, class_columns("q")),
    ({"y_true": "kind", "y_score": class_columns("p")}, class_columns("q")),
    ({"y_true": class_columns("is"), "y_score": class_columns("p")}, class_columns("q")),
]
POLICY = pl.DataFrame({"g": ["x", None, "y", "it's"], "threshold": [0.3, 0.5, inf, 0.7]})
POINTS = [{"recall": 0.75}, {"fpr": 0.3}, {"total_alert_rate": 0.4}, {"total_alerts": 2}]
# For each argument, the chance that it is passed, and its values.
VALUES = {
    "by": (0.5, ["g", "h", ["g", "h"]]),
    "every": (0.2, ["1w", "1mo", "1d"]),
    "period": (0.3, ["4w"]),
    "totals": (0.25, [True]),
    "threshold": (0.4, [0.4, 0.7, "cut", POLICY]),
    "default_threshold": (0.02, [0.2]),
    "at": (0.4, POINTS),
    "thresholds": (0.8, [3, 11, [0.1, 0.35, 0.7], "all", "logit"]),
    "ci": (0.6, [0.9, 0.95]),
    "ci_method": (0.05, ["exact", "delong"]),
    "assume_prevalence": (0.1, [0.2]),
    "zero_division": (0.1, [0, nan]),
    "normalize": (0.4, ["true", "pred", "all"]),
    "bins": (0.7, [1, 3, [0, 0.3, 1]]),
    "strategy": (0.4, ["quantile"]),
    "at_least": (0.7, [{"recall": 0.5}, {"precision": 0.4, "mcc": 0}, {"roc_auc": 0.6}]),
    "at_most": (0.4, [{"fpr": 0.5}, {"alerts": 4}]),
    "confidence": (0.3, [0.7]),
    "maximize": (0.5, ["recall", "f1", "accuracy"]),
    "minimize": (0.1, ["cost", "fnr"]),
    "shared_alerts": (0.1, [5]),
    "allow_unscored": (0.4, [True, 0.2]),
    "allow_unlabelled": (0.4, [True, 0.2]),
    "margin": (0.3, [{"recall": 0.3}, {"f1": 0.5, "accuracy": 0.1}]),
    "challenger_threshold": (0.1, [0.3]),
    "match": (0.15, ["alerts"]),
    "columns": (1, ["g", ["g", "h"], ["h", "money"]]),
    "depth": (0.2, [1]),
    "q": (1, [0.99]),
    "groups": (1, ["is_early", "ring"]),
    "against": (0.1, [True]),
    "tolerance": (0.2, [0.3]),
    "reference": (1, [(None, "2025-03-31"), "is_early"]),
    "until": (0.3, ["2025-04-20", "2025-05-10"]),
    "assume": (0.5, ["calibration", "error_rates", "random_labels"]),
    "bands": (0.8, [2, 4, [0.3, 0.7], {"high": 0.5, "low": None}]),
    "within": (1, [0.1]),
    "n": (1, [3, 10]),
    "seed": (0.5, [1]),
    "classes": (0.15, [["a"], ["a", "c"]]),
}
ROLES = {
    "sample_weight": (0.3, ["w"]),
    "cluster": (0.3, ["ring", ["ring", "is_early"]]),
    "unit": (0.07, ["ring", ["ring", "is_early"]]),
    "fold": (0.12, ["is_early", "is_early", ["is_early", "is_odd"]]),
    "direction": (0.15, ["lower"]),
    "unscored": (0.07, ["wrong"]),
    "labelled_until": (0.1, ["2025-04-07", "2w"]),
    "time_zone": (0.3, ["Europe/Berlin"]),
    "costs": (1, [{"fp": 1, "fn": 4}, {"fp": 2, "fn": "money"}]),
    "amount": (1, ["money"]),
    "time": (1, ["t"]),
}


@dataclass
class Draw:
    method: str
    arguments: dict
    columns: dict
    saved_by: dict | None
    """If the call is on a saved table: the arguments of the sweep that makes it."""


def draw(seed):
    rng = random.Random(seed)
    method = METHODS[rng.choice([name for name in METHODS if name not in ("review", "to_html")])]
    parameters = inspect.signature(getattr(clframe.Evaluation, method.name)).parameters
    averages = ["binary"] * 3 + ["per_class"]
    if method.takes_averages:
        averages += ["macro", "weighted", "micro"]
    average = rng.choice(averages) if "average" in parameters else "binary"
    roles, challenger = rng.choice(TWO_CLASSES if average == "binary" else MANY_CLASSES)
    if (
        "y_score" not in roles
        and {"thresholds", "bins", "bands"} & parameters.keys()
        and rng.random() < 0.8
    ):
        roles, challenger = TWO_CLASSES[0] if average == "binary" else MANY_CLASSES[3]
    if method.name == "leaderboard" and rng.random() < 0.9:
        role = "y_score" if average == "binary" else "y_pred"
        listed = ["s", "s_2", "narrow"] if average == "binary" else ["called", "called_2"]
        roles = {"y_true": "y" if average == "binary" else "kind", role: listed}
    if method.name == "decide" and rng.random() < 0.3:
        roles, challenger = rng.choice(MANY_CLASSES[1:5])
    roles = roles | {n: rng.choice(v) for n, (chance, v) in ROLES.items() if rng.random() < chance}
    usable = [
        m.name
        for m in METRICS
        if ("y_score" in roles or not m.statistic.needs_score)
        and (average not in ("binary", "per_class") or not m.multiclass_only)
    ]
    if method.metric_requirement and method.default_metrics and rng.random() < 0.7:
        usable = [*method.default_metrics, "fpr"]
    usable = ["log_loss", "brier"] if method.name == "decide" else usable
    choices_by_argument = {
        "average": (1, [average]),
        "challenger": (1, [challenger]),
        "metric": (0.7, [rng.choice(usable), "fpr", "accuracy", "precision"]),
        "metrics": (0.75, [rng.sample(usable, rng.choice([1, 1, 2]))]),
    }
    arguments = {}
    for name, parameter in list(parameters.items())[1:-1]:
        chance, values = (VALUES | choices_by_argument)[name]
        chance = 0.8 if (method.name, name) == ("monitor", "every") else chance
        if parameter.default is parameter.empty or rng.random() < chance:
            arguments[name] = rng.choice(values)
    _drop_most_clashes(arguments, roles, average, rng)
    if method.name != "rollup" and not (method.takes_saved and rng.random() < 0.15):
        return Draw(method.name, arguments | roles, columns(rng), None)
    saving = {"by": ["g", "h", "is_early", "ring"], "every": "1d", "thresholds": [0.4, 0.5, 0.7]}
    saving |= {"average": "binary" if average == "binary" else "per_class"}
    saving |= {"metrics": rng.choice([[], ["total_scored", "total_alerts", "cost"]])}
    scores = "s" if average == "binary" else class_columns("p")
    saving |= roles | {
        "y_score": scores,
        "y_pred": None,
        "cluster": None,
        "abstain": False,
        "fold": None,
    }
    if "unscored" in saving:
        saving["metrics"] = []
    if "unit" in saving:
        saving |= {"metrics": []} if average == "binary" else {"unit": None}
    return Draw(method.name, arguments, columns(rng), saving)


def _drop_most_clashes(arguments, roles, average, rng):
    """So that most draws give a table, and some the refusal."""
    clashes = {
        "period": arguments.get("every") != "1w",
        "threshold": "y_score" not in roles,
        "at": "y_score" not in roles or bool({"threshold", "thresholds"} & arguments.keys()),
        "classes": average == "binary",
        "default_threshold": "at" in arguments,
        "maximize": arguments.get("maximize") == "roc_auc",
        "until": "every" not in arguments,
    }
    for name, clash in clashes.items():
        if clash and rng.random() < 0.95:
            arguments.pop(name, None)
    if average != "binary" and rng.random() < 0.8:
        roles.pop("unit", None)
    if average != "binary" and "assume_prevalence" in arguments:
        arguments["assume_prevalence"] = dict(zip(CLASSES, (0.2, 0.3, 0.5), strict=True))


def columns(rng):
    size, missing_rate = (
        rng.choice([0, 1, 2, 6, 6, 15, 15, 40, 40, 40, 90]),
        rng.choice([0, 0, 0.1, 0.3]),
    )

    def some(values, missing=(None,)):
        return [rng.choice(missing if rng.random() < missing_rate else values) for _ in range(size)]

    def scores():
        ties = [0.0, 0.1, 0.4, 0.5, 0.7, 1.0]
        return some(ties + [rng.random() for _ in range(rng.choice([0, 40]))], (None, nan))

    days = [rng.randrange(56) for _ in range(size)]
    values_by_column = {
        "id": list(range(size)),
        "g": some(["x", "y", "it's"]),
        "h": some([1, 2]),
        "ring": some(range(max(size // 4, 1)), [0]),
        "t": [START + timedelta(days=day, hours=rng.choice([0, 12, 23])) for day in days],
        "is_early": [day < 28 for day in days],
        "is_odd": [i % 2 == 1 for i in range(size)],
        **{name: some([0, 0, 1]) for name in ("y", "guess", "guess_2")},
        "word": some(["yes", "no", "yes", "no", "Yes ", "NO"], [None, "NA"]),
        **{name: some([*CLASSES, "a", " A"]) for name in ("kind", "called", "called_2")},
        **{name: scores() for name in ("s", "s_2", "narrow")},
        "cut": some([0.1, 0.5], [0.7]),
        "w": some([0.0, 0.5, 1.0, 1.0, 7.0], [0.0]),
        "money": some([0.0, 2.5, 40.0], [1.0]),
        **{f"is_{label}": some([True, False]) for label in CLASSES},
    }
    for prefix in ("p", "q"):
        odds = [[rng.choice([1, 2, 5, rng.random()]) for _ in CLASSES] for _ in range(size)]
        for k, name in enumerate(class_columns(prefix).values()):
            values_by_column[name] = [
                None if rng.random() < missing_rate / 5 else row[k] / sum(row) for row in odds
            ]
    return values_by_column
