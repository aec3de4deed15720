"""`unit` gives what a group-by that is written out by hand gives. All rows are synthetic."""

import random
from datetime import date, timedelta

import polars as pl
import pytest

import clframe
from clframe import DataError, SchemaError
from tests.helpers import assert_same, counts, one


def drawn(seed, size=300):
    rng = random.Random(seed)
    customers = [rng.randrange(60) for _ in range(size)]
    return pl.DataFrame(
        {
            "customer": customers,
            "family": [customer // 3 for customer in customers],
            "w": [1.0 + customer % 4 for customer in customers],
            "g": rng.choices(["a", "b", None], k=size),
            "h": rng.choices([1, 2], k=size),
            "t": [date(2025, 1, 6) + timedelta(days=rng.randrange(42)) for _ in range(size)],
            "y_true": rng.choices([1, 0, None], [2, 10, 1], k=size),
            "y_score": rng.choices([None, *(i / 20 for i in range(21))], k=size),
            "other": [rng.random() for _ in range(size)],
            "money": rng.choices([0.0, 5.0, 20.0], k=size),
        }
    )


def by_hand(rows, keys, *, labelled=True):
    cases = []
    for _, unit_rows in rows.group_by("customer", *keys):
        labels = unit_rows["y_true"].to_list()
        credited = unit_rows.filter(y_true=1) if labelled and 1 in labels else unit_rows
        scores = credited.select("y_score", "other")
        case = {c.name: None if c.has_nulls() else c.max() for c in scores}
        case["y_true"] = 1 if 1 in labels else None if None in labels else 0
        cases.append(unit_rows.row(0, named=True) | case | {"money": unit_rows["money"].sum()})
    return pl.DataFrame(cases, rows.schema)


def plain(table):
    return table.drop("design", strict=False)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("report", {"metrics": ["recall", "roc_auc", "amount_caught"], "amount": "money"}),
        ("report", {"ci": 0.9, "cluster": "family", "sample_weight": "w"}),
        ("report", {"at": {"fpr": 0.2}}),
        ("report", {"y_score": ["y_score", "other"]}),
        ("report", {"metrics": ["total_alerts", "mean_score", "coverage"]}),
        ("report", {"at": {"total_alerts": 5}, "metrics": "total_alerts"}),
        ("report", {"unscored": "wrong"}),
        ("sweep", {"thresholds": "all"}),
        ("calibration", {}),
        ("confusion_matrix", {}),
        ("pick_threshold", {"allow_unlabelled": True}),
        ("check", {"at_least": {"recall": 0.3}}),
        ("compare", {"challenger": "other"}),
    ],
)
def test_by_segment(anywhere, seed, method, arguments):
    rows, labelled = drawn(seed), "total_alerts" not in str(arguments)
    actual = getattr(anywhere(rows, unit="customer"), method)(by="g", **arguments)
    cases = anywhere(by_hand(rows, ["g"], labelled=labelled))
    assert_same(plain(actual), plain(getattr(cases, method)(by="g", **arguments)))


@pytest.mark.parametrize("metrics", ["recall", "roc_auc"])
def test_totals_regroup_the_rows(anywhere, metrics):
    rows = drawn(0)
    table = anywhere(rows, unit="customer").report(by=["g", "h"], totals=True, metrics=metrics)
    assert set(table["design"]) == {"units"}
    for name, keys in {"g, h": ["g", "h"], "g": ["g"], "h": ["h"], "all": []}.items():
        expected = by_hand(rows, keys).clf.report(by=keys or None, metrics=metrics)
        assert_same(
            table.filter(grouped_by=name).select(expected.columns), expected, check_dtypes=False
        )


def test_in_an_engine(load):
    rows = drawn(0).with_columns(word=pl.col("y_true").replace_strict({1: "Yes", 0: "no"}))
    asked = {"y_true": "word", "pos_label": "yes", "by": "g", "totals": True, "unit": "customer"}
    assert_same(clframe.evaluate(load(rows)).report(**asked), rows.clf.report(**asked))


def test_each_window_has_its_own_cases(anywhere):
    rows = drawn(0, 900).with_columns(week=pl.col("t").dt.truncate("1w"))
    asked = {"reference": (None, "2025-02-03"), "every": "1w", "time": "t"}
    actual = anywhere(rows, unit="customer").monitor(**asked)
    metrics = ["prevalence", "recall", "precision", "coverage"]
    assert_same(actual, anywhere(by_hand(rows, ["week"])).monitor(**asked, metrics=metrics))
    actual = anywhere(rows, unit="customer").monitor(**asked, metrics="psi")
    cases = anywhere(by_hand(rows, ["week"], labelled=False))
    assert_same(actual, cases.monitor(**asked, metrics="psi"))


def test_an_alert_on_a_good_row_catches_nothing(anywhere):
    rows = {
        "u": [1, 1, 2, 2, 3, 3, 4, 4],
        "y_true": ["Bad", "ok", "bad", "NA", "ok", "OK", "ok", ""],
    }
    rows["y_pred"] = ["ok", "bad", "BAD", "ok", "ok", "bad", "ok", "ok"]
    table = anywhere(rows, unit="u", pos_label="bad").report()
    assert (counts(table), table["n_unlabelled"].item()) == ([(1, 1, 1, 0)], 1)


def test_a_case_with_an_unscored_row_is_no_true_negative(anywhere):
    rows = {"u": [1, 2, 2, 3], "y_true": [1, 0, 0, 0], "y_score": [0.9, 0.1, None, 0.1]}
    assert one(anywhere(rows, unit="u").check(at_most={"fpr": 0.1}))["status"] == "inconclusive"


def test_each_row_meets_its_own_threshold(anywhere):
    rows = {"u": 1, "y_true": 1, "y_score": [0.9, 0.3], "cut": [0.95, 0.2]}
    assert one(anywhere(rows, unit="u").report(threshold="cut"))["tp"] == 1
    lower = anywhere(rows, unit="u", direction="lower")
    assert one(lower.report(threshold=0.4))["tp"] == 1


@pytest.mark.parametrize(
    ("changes", "roles", "words"),
    [
        ({"u": [1, None, None]}, {}, "unit column 'u' is missing"),
        ({"u": ["a", "", ""]}, {}, "unit column 'u' is missing"),
        ({"y_true": ["ok", "pending", "bad"]}, {"pos_label": "bad"}, "'pending'"),
        ({"w": [1, 2, 1]}, {"sample_weight": "w"}, "uneven within a unit"),
        ({"c": [1, 2, 1]}, {"cluster": "c"}, "uneven within a unit"),
    ],
)
def test_merging_hides_no_fault(anywhere, changes, roles, words):
    rows = {"u": [1, 1, 2], "y_true": [0, 0, 1], "y_score": 0.5} | changes
    with pytest.raises(DataError, match=words):
        anywhere(rows, unit="u", **roles).report()


def test_what_has_no_meaning_for_cases_is_refused():
    model = drawn(0).clf(unit="customer", time="t")
    for call in (
        lambda: model.report(metrics=["recall", "total_alerts"]),
        lambda: model.report(every="1w", period="2w"),
        lambda: model.report(y_pred="y_true", average="macro"),
        lambda: model.weak_slices("g"),
        lambda: model.decide(at={"recall": 0.5}),
    ):
        with pytest.raises(SchemaError, match="unit= cannot"):
            call()
    assert model.decide().equals(model(unit=None).decide())
    saved = model.report(by="g").clf
    assert len(saved.check(by="g", at_least={"recall": 0.1})) == 3
    with pytest.raises(DataError, match="do not add up"):
        saved.rollup()


def test_the_page(tmp_path):
    model = drawn(0).clf(unit="customer", time="t")
    model.to_html(tmp_path / "page.html", by="g", every="1w", reference=(None, "2025-02-03"))
    row = one(model.report())
    assert f"{row['tp']} of {row['n_positive']}" in (tmp_path / "page.html").read_text("utf-8")
