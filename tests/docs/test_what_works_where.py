"""Every cell of the reference's table: a "yes" gives a table, and a "no" is refused at the call."""

import re
from functools import partial
from pathlib import Path

import polars as pl
import pytest

import clframe
from tests.helpers import assert_same

REFERENCE = (Path(__file__).parents[2] / "docs" / "reference.md").read_text("utf-8")
HEADER, _, *LINES = (
    [cell.strip(" `") for cell in line.split("|")[1:-1]]
    for line in re.findall(r"^\|.*", REFERENCE.split("## What works where")[1].split("##")[0], re.M)
)
CELLS = [
    (m, f, works == "yes") for m, *row in LINES for f, works in zip(HEADER[1:], row, strict=True)
]
ROWS = clframe.datasets.make_alerts(10_000, seed=1).with_columns(guess=pl.col("channel").shift())
CLASSES = {"y_true": "channel", "y_pred": "guess", "labels": ["web", "app", "store"]}
FEATURES = {
    "segments": {"by": "country"},
    "windows": {"every": "1mo"},
    "totals": {"by": "country", "totals": True},
    "weights": {"sample_weight": 1 + pl.col("customer") % 2},
    "clusters": {"cluster": "customer"},
    "policies": {"threshold": pl.DataFrame({"channel": ["web", "app", "store"], "threshold": 0.1})},
    "models": {"y_score": ["y_score", "challenger"]},
    "at": {"at": {"fpr": 0.05}, "threshold": None},
    "classes": CLASSES | {"average": "per_class"},
}
ARGUMENTS = {
    "pick_threshold": {"thresholds": 11},
    "check": {"at_least": {"recall": 0.1}},
    "disparity": {"groups": "channel"},
    "monitor": {"reference": (None, "2025-03-01"), "every": "1w"},
    "estimate": {"reference": (None, "2025-03-01"), "labelled_until": "2025-03-01"},
    "explain_change": {"reference": (None, "2025-03-01")},
    "compare": {"challenger": "challenger"},
    "weak_slices": {"columns": ["country", "channel"], "q": 0.5, "threshold": 0.1},
}
OF_SAVED_ROWS = ("weights", "clusters", "models", "classes")


def call(method, feature, place, tmp_path):
    """`place` turns a polars frame into the kind under test."""
    frame, arguments = ROWS, ARGUMENTS.get(method, {}) | FEATURES.get(feature, {})
    if method == "rollup":
        saving = arguments if feature in OF_SAVED_ROWS else {}
        frame = ROWS.clf.report(by="country", every="1d", time="time", **saving)
        arguments = {} if saving else arguments
    if feature == "at" and method == "sweep":
        del arguments["threshold"]
    if feature == "models" and method == "compare":
        arguments = {"challenger": ["challenger", (1 - pl.col("y_score")).alias("reversed")]}
    if feature == "classes" and method not in ("rollup", "report"):
        arguments |= {"y_pred": None, "y_score": dict.fromkeys(CLASSES["labels"], "y_score")}
        arguments |= (
            {"challenger": dict.fromkeys(CLASSES["labels"], "challenger")}
            if method == "compare"
            else {}
        )
        arguments |= {"groups": "country"} if method == "disparity" else {}
    if method == "to_html":
        arguments["path"] = tmp_path / "page.html"
    return partial(getattr(clframe.evaluate(place(frame), time="time"), method), **arguments)


def outcome(run, tmp_path):
    table = run()
    return (
        pl.DataFrame({"page": [(tmp_path / "page.html").read_text("utf-8")]})
        if table is None
        else table
    )


def test_every_method_has_a_row():
    methods = {name for name in vars(clframe.Evaluation) if not name.startswith("_")}
    assert {line[0] for line in LINES} == methods


@pytest.mark.parametrize(("method", "feature", "works"), [c for c in CELLS if c[1] != "engines"])
def test_cell(method, feature, works, tmp_path):
    run = call(method, feature, pl.DataFrame.lazy, tmp_path)
    if works:
        assert len(outcome(run, tmp_path).lazy().collect()) > 0
    else:
        with pytest.raises(clframe.SchemaError):
            run()


@pytest.mark.parametrize(("method", "works"), [(m, w) for m, f, w in CELLS if f == "engines"])
def test_engine_cell(load, method, works, tmp_path):
    run = call(method, None, load, tmp_path)
    if not works:
        with pytest.raises(clframe.SchemaError, match="does not run in"):
            run()
        return
    found = outcome(run, tmp_path)
    expected = outcome(call(method, None, pl.DataFrame.clone, tmp_path), tmp_path)
    # Each chart of a page has ids of its own.
    assert_same(
        *(
            t.with_columns(pl.col("^page$").str.replace_all(r"(?s)<svg.*?</svg>", ""))
            for t in (found, expected)
        )
    )
