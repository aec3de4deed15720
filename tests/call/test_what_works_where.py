"""The reference's table, on every kind of frame: a "yes" gives one table, and a "no" is refused."""

import re
from pathlib import Path

import polars as pl
import pytest

import clframe
from clframe._backends.frames import table_to_polars
from tests.helpers import assert_same

REFERENCE = (Path(__file__).parents[2] / "docs/reference/what-works-with-what.md").read_text(
    "utf-8"
)
HEADER, _, *LINES = (
    [cell.strip(" `") for cell in line.split("|")[1:-1]]
    for line in re.findall(r"^\|.*", REFERENCE.split("## Metrics")[0], re.M)
)
IN_ENGINES = [line[0] for line in LINES if line[0] != "audit_sample"]
CELLS = [
    (m, f, works == "yes") for m, *row in LINES for f, works in zip(HEADER[1:], row, strict=True)
]
CELLS += [(method, feature, True) for method, *_ in LINES for feature in ("weights", "clusters")]
ROWS = clframe.datasets.make_alerts(5000, seed=1).with_columns(
    guess=pl.col("channel").shift(), w=1 + pl.col("customer") % 2, reversed=1 - pl.col("y_score")
)
CLASSES = {"y_true": "channel", "y_pred": "guess", "labels": ["web", "app", "store"]}
FEATURES = {
    "segments": {"by": "country"},
    "windows": {"every": "1mo"},
    "totals": {"by": "country", "totals": True},
    "weights": {"sample_weight": "w"},
    "clusters": {"cluster": "customer"},
    "units": {"unit": "customer"},
    "repeats": {"fold": [pl.col("customer") % 2, "channel"]},
    "policies": {"threshold": pl.DataFrame({"channel": ["web", "app", "store"], "threshold": 0.1})},
    "models": {"y_score": ["y_score", "challenger"]},
    "at": {"at": {"fpr": 0.05}, "threshold": None},
    "classes": CLASSES | {"average": "per_class"},
    "averages": CLASSES | {"average": "macro"},
    "saved": {},
}
ARGUMENTS = {
    "pick_threshold": {"thresholds": 11},
    "review": {"at_least": {"recall": 0.99}},
    "check": {"at_least": {"recall": 0.1}},
    "leaderboard": {"y_score": ["y_score", "challenger"]},
    "labels_needed": {"within": 0.05},
    "audit_sample": {"n": 100},
    "disparity": {"groups": "channel"},
    "monitor": {"reference": (None, "2025-03-01"), "every": "1w"},
    "estimate": {"reference": (None, "2025-03-01"), "labelled_until": "2025-03-01"},
    "explain_change": {"reference": (None, "2025-03-01")},
    "compare": {"challenger": "challenger"},
    "weak_slices": {"columns": ["country", "channel"], "q": 0.99, "threshold": 0.1},
}
OF_SAVED_ROWS = ("weights", "clusters", "models", "classes")


# Engines are slow to start a query, so they take the features a few at a time.
TOGETHER = [
    ("segments", "windows", "totals", "weights", "policies", "models"),
    ("clusters", "at", "classes"),
]


def run(method, features, place, tmp_path):
    """`place` turns a polars frame into the kind under test."""
    frame, arguments = ROWS, dict(ARGUMENTS.get(method, {}))
    for feature in features:
        arguments |= FEATURES[feature]
    if method == "rollup":
        saving = {
            k: v
            for saved_feature in features
            if saved_feature in OF_SAVED_ROWS
            for k, v in FEATURES[saved_feature].items()
        }
        saving |= FEATURES["classes"] if "averages" in features else {}
        frame = ROWS.clf.report(by="country", every="1d", time="time", **saving)
        arguments = {name: value for name, value in arguments.items() if name not in saving}
        arguments |= {"average": "macro"} if "averages" in features else {}
    elif "saved" in features:
        arguments |= {"bands": [0.1, 0.5]} if method == "bands" else {}
        arguments |= {"thresholds": [0.1, 0.5]} if method == "sweep" else {}
        frame = ROWS.clf.sweep(11, by=["country", "channel"], every="1d", time="time")
    if "at" in features and method == "sweep":
        del arguments["threshold"]
    if "models" in features and method == "compare":
        arguments |= {"y_score": "y_score", "challenger": ["challenger", "reversed"]}
    if {"classes", "averages"} & {*features} and (
        method not in ("rollup", "report") or "at" in features
    ):
        arguments |= {"y_pred": None, "y_score": dict.fromkeys(CLASSES["labels"], "y_score")}
        if method == "leaderboard":
            arguments |= {"y_score": None, "y_pred": ["guess", "channel"], "at": None}
        if method == "compare":
            arguments["challenger"] = dict.fromkeys(CLASSES["labels"], "challenger")
        arguments |= {"groups": "country"} if method == "disparity" else {}
        arguments |= {"columns": "y_true", "metric": "fpr"} if method == "weak_slices" else {}
    if method == "to_html":
        arguments["path"] = tmp_path / "page.html"
    return getattr(clframe.evaluate(place(frame), time="time"), method)(**arguments)


def as_polars(method, features, place, tmp_path):
    actual = run(method, features, place, tmp_path)
    if actual is None:
        # Each chart of a page has ids of its own, and its record has the time.
        page = (tmp_path / "page.html").read_text("utf-8").split('<section id="audit">')[0]
        return pl.DataFrame({"page": [re.sub(r"(?s)<svg.*?</svg>", "", page)]})
    table = table_to_polars(actual.findings if method == "review" else actual)
    return table.sort("time", "customer", "y_score") if method == "decide" else table


def assert_as_in_polars(method, features, place, tmp_path):
    expected = as_polars(method, features, pl.DataFrame.clone, tmp_path)
    assert len(expected) > 0
    assert_same(as_polars(method, features, place, tmp_path), expected, check_dtypes=False)


def test_every_method_has_a_row():
    methods = {name for name in vars(clframe.Evaluation) if not name.startswith("_")}
    assert {line[0] for line in LINES} == methods


@pytest.mark.parametrize(("method", "feature", "works"), CELLS)
def test_cell(method, feature, works, tmp_path):
    kinds = [pl.DataFrame.lazy, pl.DataFrame.to_pandas]
    for place in kinds[:1] if method == "to_html" else kinds:
        if works:
            assert_as_in_polars(method, [feature], place, tmp_path)
        else:
            with pytest.raises(clframe.SchemaError):
                run(method, [feature], place, tmp_path)


@pytest.mark.parametrize("features", TOGETHER, ids="-".join)
@pytest.mark.parametrize("method", IN_ENGINES)
def test_cells_in_an_engine(load, method, features, tmp_path):
    working = [feature for feature in features if (method, feature, True) in CELLS]
    assert_as_in_polars(method, working, load, tmp_path)
