"""`abstain`, `unscored="wrong"` and `coverage`. All rows are synthetic."""

import random
from datetime import date, timedelta
from math import inf

import polars as pl
import pytest
from sklearn import metrics as sk

import clframe
from clframe import DataError, SchemaError
from tests.helpers import assert_same, close, counts, one

JUNK = {"y_true": ["safe", "unsafe"], "y_pred": ["ERROR 429", "unsafe"]}
CLASSES = ["a", "b", "c"]


def drawn(size=400):
    rng = random.Random(0)
    kind = rng.choices(CLASSES, k=size)
    rows = {
        "kind": kind,
        "called": [
            rng.choice([true_class, true_class, "b", "Sorry", "", None]) for true_class in kind
        ],
        "y": rng.choices([1, 0, 0, None], k=size),
        "s": rng.choices([0.1, 0.4, 0.9, None], k=size),
        "g": rng.choices("xy", k=size),
        "w": rng.choices([0.0, 1.0, 3.0], k=size),
        "ring": rng.choices(range(40), k=size),
        "t": [date(2025, 1, 6) + timedelta(days=rng.randrange(42)) for _ in range(size)],
    }
    return pl.DataFrame(rows)


ROWS = drawn()
TWO, MANY = {"y_true": "y", "y_score": "s"}, {"y_true": "kind", "y_pred": "called", "abstain": True}
DESIGNS = [{}, {"sample_weight": "w"}, {"cluster": "ring"}]


@pytest.mark.parametrize("pos_label", ["unsafe", ["unsafe"]])
def test_junk_is_never_a_correct_answer(anywhere, pos_label):
    model = anywhere(JUNK, pos_label=pos_label)
    with pytest.raises(DataError, match=r"'ERROR 429'.*abstain=True.*labels="):
        model.report()
    for abstain in (True, "error 429", ["ERROR 429"]):
        asked = {"abstain": abstain, "metrics": ["coverage", "accuracy"]}
        apart, wrong = one(model.report(**asked)), one(model.report(**asked, unscored="wrong"))
        assert [apart[name] for name in ("n", "n_unscored", "coverage")] == [1, 1, 0.5]
        assert [wrong[name] for name in ("n", "fp", "coverage", "accuracy")] == [2, 1, 0.5, 0.5]
        assert wrong["design"] == "unscored_wrong"


def test_with_one_class_known_nothing_is_guessed(anywhere):
    model = anywhere({"y_true": "unsafe", "y_pred": ["safe", "unsafe"]}, pos_label="unsafe")
    with pytest.raises(DataError, match="could be either"):
        model.report(abstain=True)
    assert one(model.report(abstain=True, labels=["safe", "unsafe"]))["recall"] == 0.5


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("unscored", [None, "wrong"])
@pytest.mark.parametrize(
    ("roles", "answered"),
    [
        (TWO, pl.col("s").is_not_null()),
        (MANY | {"average": "macro"}, pl.col("called").is_in(CLASSES)),
        (MANY | {"average": "per_class", "classes": ["b"]}, pl.col("called").is_in(CLASSES)),
    ],
)
def test_coverage_is_the_recall_of_answering(anywhere, design, unscored, roles, answered):
    asked = {"by": "g", "totals": True, "ci": 0.9, **design}
    report = anywhere(ROWS).report(**roles, **asked, unscored=unscored, metrics="coverage")
    recall = ROWS.with_columns(y_true=1, y_pred=answered.fill_null(False)).clf.report(**asked)
    expected = recall.select(pl.col("^recall.*$").name.replace("recall", "coverage"))
    assert_same(report.select(expected.columns), expected)


def test_coverage_in_other_tables():
    model, share = ROWS.clf(**TWO, time="t"), ROWS["s"].count() / len(ROWS)
    free = {"allow_unscored": True, "allow_unlabelled": True}
    for table in (
        model.sweep(metrics="coverage", ci=0.9),
        model.sweep("all", metrics="coverage"),
        model.report(at={"recall": 0.5}, metrics="coverage", ci=0.9),
        model.report(y_true=None, metrics="coverage"),
        model.pick_threshold(metrics="coverage", **free),
        model.report(by="g", metrics="total_scored").clf.rollup(metrics="coverage", ci=0.9),
        model.check(at_least={"coverage": 0.5}).rename({"value": "coverage"}),
    ):
        assert table["coverage"].to_list() == [close(share)] * len(table)
    assert set(model.disparity("g", metrics="coverage")["status"]) == {"reference", "pass"}
    thinned = ROWS.with_columns(s=pl.when(pl.col("t") < date(2025, 2, 10)).then("s"))
    table = thinned.clf(**TWO, time="t").monitor(
        (None, "2025-02-03"), every="1w", metrics="coverage"
    )
    assert table.select("value", "status").row(-1) == (0, "missing")
    with pytest.raises(SchemaError, match="both models answered"):
        model.compare("s", metrics="coverage")


@pytest.mark.parametrize("design", DESIGNS)
def test_wrong_for_two_classes_is_the_worst_score(anywhere, design):
    worst = ROWS.with_columns(pl.col("s").fill_null(1 - pl.col("y")))
    for method, asked in [
        ("report", {"ci": 0.9}),
        ("sweep", {"thresholds": [0.2, 0.5], "ci": 0.9}),
        ("check", {"at_least": {"recall": 0.1}, "allow_unlabelled": True}),
        ("confusion_matrix", {}),
    ]:
        actual, expected = (
            getattr(anywhere(rows, **TWO, **design), method)(by="g", **asked, **treatment)
            for rows, treatment in ((ROWS, {"unscored": "wrong"}), (worst, {}))
        )
        assert_same(*(table.drop("design", strict=False) for table in (actual, expected)))


def test_no_threshold_mends_a_missing_answer(anywhere):
    model = anywhere({"y_true": [1, 0, 1, 0], "y_score": [None, None, 0.9, 0.1]}, unscored="wrong")
    assert counts(model.sweep([-inf, inf])) == [(1, 2, 1, 0), (0, 1, 2, 1)]
    assert counts(model.pick_threshold(thresholds=11, maximize="accuracy")) == [(1, 1, 1, 1)]
    with pytest.raises(SchemaError, match="no score"):
        model.report(metrics="roc_auc")
    with pytest.raises(SchemaError, match="no alert was raised"):
        model.report(metrics="alerts")
    with pytest.raises(DataError, match="counts of alerts"):
        model.report().pipe(clframe.evaluate).check(at_least={"alerts": 1})
    with pytest.raises(SchemaError, match="no y_pred"):
        model.report(abstain=-1)


def test_decide_names_the_error_and_raises_no_alert(clf):
    table = clf(JUNK, pos_label="unsafe", abstain=True, unscored="wrong").decide()
    assert table.select("alert", "outcome").rows() == [(None, "fp"), (True, "tp")]


@pytest.mark.parametrize("average", ["macro", "micro", "weighted"])
def test_wrong_for_many_classes_is_a_miss_alone(anywhere, average):
    model = anywhere(ROWS, **MANY, unscored="wrong")
    row = one(model.report(average=average, ci=0.9))
    actual, predicted = ROWS["kind"], [c if c in CLASSES else "none" for c in ROWS["called"]]
    sklearn_scores = sk.precision_recall_fscore_support(
        actual, predicted, labels=CLASSES, average=average
    )
    assert [row["precision"], row["recall"], row["f1"]] == list(map(close, sklearn_scores[:3]))
    assert row["accuracy"] == close(sk.accuracy_score(actual, predicted))
    assert row["mcc"] == close(sk.matthews_corrcoef(actual, predicted))
    assert row["f1_low"] < row["f1"] < row["f1_high"]
    assert model.report(average="per_class")["class_label"].to_list() == CLASSES
    matrix = model.confusion_matrix(labels=CLASSES)
    expected = sk.confusion_matrix(actual, predicted, labels=[*CLASSES, "none"])[:3]
    assert (matrix.columns[-1], matrix[:, 1:].rows()) == (
        "predicted_nothing",
        [*map(tuple, expected)],
    )


def test_a_saved_table_keeps_its_errors():
    model = ROWS.clf(**MANY, unscored="wrong")
    saved = model.report(by="g", average="per_class").clf
    asked = {"average": "macro", "metrics": ["f1", "accuracy", "precision"]}
    assert_same(saved.rollup(**asked), model.report(**asked))
    with pytest.raises(DataError, match="mcc and kappa"):
        saved.rollup(average="macro", metrics="mcc")


def test_a_floor_on_coverage_answers_for_abstentions(anywhere):
    rows = {"y_true": ["bad"] * 10 + ["ok"] * 10, "y_pred": ["?"] * 4 + ["bad"] * 6 + ["ok"] * 10}
    model = anywhere(rows, pos_label="bad", abstain="?")

    def statuses(**floors):
        return model.check(at_least={"recall": 0.9, **floors})["status"].to_list()

    assert statuses() == ["inconclusive"]
    assert statuses(coverage=0.6) == ["pass", "pass"]
    assert statuses(coverage=0.8) == ["inconclusive", "pass"]
    assert statuses(coverage=0.9) == ["inconclusive", "fail"]


@pytest.mark.parametrize("average", ["binary", "macro"])
@pytest.mark.parametrize("options", [{}, {"allow_unscored": True}])
def test_nothing_excuses_unlabelled_refusals_that_count_as_errors(anywhere, average, options):
    labels = ["bad"] * 10 + ["ok"] * 180
    rows = {"y_true": labels + [None] * 10, "y_pred": labels + ["?"] * 10}
    roles = {"pos_label": "bad"} if average == "binary" else {}
    model = anywhere(rows, abstain="?", unscored="wrong", **roles)
    table = model.check(at_least={"recall": 0.8, "coverage": 0.9}, average=average, **options)
    assert table["status"].to_list() == ["unlabelled", "pass"]


@pytest.mark.parametrize("roles", [TWO, MANY | {"average": "macro"}])
def test_the_page(roles, tmp_path):
    model = ROWS.clf(time="t", unscored="wrong")
    model.to_html(tmp_path / "page.html", **roles, every="1w", reference=(None, "2025-02-03"))
    accuracy = one(model.report(**roles))["accuracy"]
    assert f"{accuracy:.1%}" in (tmp_path / "page.html").read_text("utf-8")


@pytest.mark.parametrize("design", [{}, {"cluster": "ring"}])
def test_weighted_metrics_that_take_no_counts(design):
    rows = ROWS.clf(sample_weight="w", **design)
    total = one(rows.report(**MANY, average="macro", metrics="total_scored", ci=0.95))
    assert total["total_scored"] == ROWS.filter(pl.col("called").is_in(CLASSES))["w"].sum()
    watched = rows(**TWO, time="t")
    alone, beside = (
        watched.monitor((None, "2025-02-03"), every="1w", metrics=metrics).filter(metric="psi")
        for metrics in ("psi", ["psi", "recall"])
    )
    assert alone["value"].is_not_null().all()
    # Alone, psi may be of any column, so it has no notes on labels.
    assert_same(alone.drop("notes"), beside.drop("notes"))


def test_averaged_coverage_is_the_same_at_every_threshold():
    rows = ROWS.with_columns(a="s", b=1 - pl.col("s"), c=pl.col("s") / 2)
    roles = {"y_true": "kind", "y_score": {name: name for name in CLASSES}}
    swept = rows.clf.sweep([0.2, 0.5], by="g", metrics="coverage", average="macro", **roles)
    x, y = (ROWS.filter(g=group)["s"].is_not_null().mean() for group in "xy")
    assert swept["threshold"].to_list() == [0.2, 0.5] * 2
    assert swept["coverage"].to_list() == pytest.approx([x, x, y, y])


def test_a_class_in_markup_is_an_answer(anywhere):
    said = ["**A**", "b.", '"\u201cc\u201d"', "a?", "not b.", "B!"]
    rows = {"y_true": list("abcabc"), "y_pred": said} | {name: [1 / 3] * 6 for name in CLASSES}
    model = anywhere(rows, abstain=True, y_pred="y_pred")
    assert counts(model.report(pos_label=["b"])) == [(1, 1, 0, 2)]
    scores = {"y_score": {name: name for name in CLASSES}, "metrics": ["recall", "brier"]}
    for options in ({}, scores):
        table = model.report(average="per_class", **options)
        assert table.select("n_unscored", "tp", "fp").rows() == [(2, 1, 0), (2, 1, 1), (2, 1, 0)]
