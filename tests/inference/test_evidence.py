"""No favourable verdict without the evidence for it. All rows are synthetic."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

import clframe
from benchmarks.simulation import verdicts
from clframe import CheckFailed, DataError, SchemaError
from tests.helpers import assert_same, close, one

ALERTS = clframe.datasets.make_alerts(100_000, seed=0)
LATE = clframe.datasets.make_alerts(100_000, seed=0, label_delay=timedelta(days=30))
FROM_MARCH = pl.col("time") >= datetime(2025, 3, 3, tzinfo=UTC)
RECALL = {"at_least": {"recall": 0.7}}


def blocks(*parts):
    """Each part is a number of rows, their label and one or two models' predictions."""
    rows = [(*values, values[-1])[:3] for size, *values in parts for _ in range(size)]
    return pl.DataFrame(rows, dict.fromkeys(("y_true", "y_pred", "new"), pl.Int64), orient="row")


def rare(unlabelled):
    return blocks((12, 1, 1), (10, 0, 1), (2, 1, 0), (926, 0, 0), (unlabelled, None, 0))


def noted(row, note):
    return note in (row["notes"] or "").split(", ")


@pytest.mark.parametrize(("n_unlabelled", "status"), [(2, "pass"), (3, "pass"), (4, "unlabelled")])
def test_a_rare_class_fits_inside_the_tenth(anywhere, n_unlabelled, status):
    # 12 of 17 is 0.706, and 12 of 18 is 0.667.
    row = one(anywhere(rare(n_unlabelled)).check(**RECALL))
    assert (row["status"], noted(row, "unlabelled")) == (status, status != "pass")


@pytest.mark.parametrize(
    ("allowed", "n_unlabelled", "status"),
    [
        (True, 500, "pass"),
        (0.1, 50, "pass"),
        (0.05, 50, "unlabelled"),
        (0.1, 500, "unlabelled"),
        (0.4, 500, "pass"),
    ],
)
def test_a_share_of_labels_may_be_missing_at_random(clf, allowed, n_unlabelled, status):
    assert (
        one(clf(rare(n_unlabelled)).check(**RECALL, allow_unlabelled=allowed))["status"] == status
    )


@pytest.mark.parametrize(
    ("skipped", "allowed", "status"),
    [(3, False, "pass"), (4, False, "inconclusive"), (4, 0.01, "pass"), (4, 0.001, "inconclusive")],
)
def test_a_missing_answer_is_a_wrong_one(anywhere, skipped, allowed, status):
    frame = pl.concat([rare(0), blocks((skipped, 1, None))])
    assert one(anywhere(frame).check(**RECALL, allow_unscored=allowed))["status"] == status


def test_a_sure_pass_has_the_confidence_bound_of_the_worst_counts(clf):
    # By Clopper and Pearson, 100 of 130 is surely over 0.700 and not over 0.701.
    model = clf(blocks((100, 1, 1), (5000, 0, 0), (30, None, 0)))
    table = pl.concat(model.check(at_least={"recall": b}, confidence=0.95) for b in (0.7, 0.701))
    assert table["status"].to_list() == ["pass", "unlabelled"]
    assert table.select("n", "value_low", "value_high").row(0) == (5100, close(0.05**0.01), 1)


@pytest.mark.parametrize("saved_with", [[], ["total_scored", "total_alerts"]])
def test_a_saved_table_passes_only_what_it_can_know(saved_with):
    def statuses(n_unlabelled, **bounds):
        return (
            rare(n_unlabelled).clf.report(metrics=saved_with).clf.check(**bounds)["status"].item()
        )

    assert [statuses(n_unlabelled, **RECALL) for n_unlabelled in (2, 50)] == ["pass", "unlabelled"]
    assert statuses(50, at_least={"precision": 0.5}) == ("pass" if saved_with else "unlabelled")


def test_rows_outside_the_question_are_not_missing(anywhere):
    sampled = rare(500).with_columns(w=pl.when(pl.col("y_true").is_not_null()).then(1.0))
    assert one(anywhere(sampled).check(**RECALL, sample_weight="w"))["status"] == "pass"
    model = anywhere(LATE, time="time", labelled_until="2025-02-15")
    options = {"threshold": 0.2, "at_least": {"recall": 0.5}}
    assert one(model.check(**options))["status"] == "pass"
    assert model.check(every="1mo", **options)["status"].to_list() == ["pass", "pass", "unlabelled"]


def test_late_labels_make_no_model_better(anywhere):
    model = anywhere(LATE.filter(FROM_MARCH).with_columns(always=1.0))
    assert one(model.compare("always", threshold=0.2, metrics="f1"))["verdict"] == "unlabelled"


def test_late_labels_make_no_threshold_ok(anywhere):
    march = pl.col("time").dt.month() == 3
    goal = {"maximize": "recall", "at_least": {"precision": 0.8}}
    row = one(anywhere(LATE.filter(march)).pick_threshold(**goal))
    assert row["status"] == "unlabelled"
    whole = ALERTS.filter(march).clf
    assert (
        not row["threshold"] or whole.report(threshold=row["threshold"])["precision"].item() >= 0.8
    )


def test_late_labels_are_neither_explained_nor_searched(anywhere):
    model = anywhere(LATE.with_columns(month=pl.col("time").dt.month()), time="time")
    calls = [
        lambda **more: model.explain_change((None, "2025-02-01"), threshold=0.2, **more),
        lambda **more: model.weak_slices("month", threshold=0.2, metric="precision", **more),
    ]
    for call in calls:
        with pytest.raises(DataError, match="labelled_until"):
            call()
    explained, weak_slices = (call(labelled_until="2025-02-25") for call in calls)
    assert abs(one(explained)["contribution"]) < 0.05
    assert weak_slices.is_empty()


@pytest.mark.parametrize(("n_unlabelled", "reported"), [(5, ["g=a"]), (150, [])])
def test_a_finding_must_survive_the_missing_labels(clf, n_unlabelled, reported):
    weak = blocks((40, 1, 1), (60, 1, 0), (2000, 0, 0)).with_columns(g=pl.lit("a"))
    rest = blocks((80, 1, 1), (20, 1, 0), (2000, 0, 0), (n_unlabelled, None, 0))
    model = clf(pl.concat([weak, rest.with_columns(g=pl.lit("b"))]))
    assert model.weak_slices("g")["slice"].to_list() == reported
    assert model.weak_slices("g", allow_unlabelled=True)["slice"].to_list() == ["g=a"]


def test_a_model_that_skips_what_it_would_miss(anywhere):
    would_miss = (pl.col("y_true") == 1) & (pl.col("y_score") < 0.2)
    model = anywhere(ALERTS.with_columns(y_score=pl.when(~would_miss).then("y_score")))
    row = one(model.pick_threshold(maximize="precision", at_least={"recall": 0.9}))
    assert (row["status"], row["threshold"], noted(row, "unscored")) == ("inconclusive", None, True)
    options = {"y_score": "challenger", "threshold": 0.2, "metrics": "recall"}
    assert one(model.compare("y_score", **options))["verdict"] == "inconclusive"
    assert one(model.compare("y_score", **options, allow_unscored=True))["verdict"] == "better"


def test_labels_that_both_models_treat_alike_change_no_verdict(anywhere):
    frame = blocks((200, 1, 1, 1), (12, 1, 0, 1), (2000, 0, 0, 0), (60, None, 0, 0))
    assert one(anywhere(frame).compare("new", metrics="recall"))["verdict"] == "better"
    disputed = pl.concat([frame, blocks((12, None, 1, 0))])
    assert one(anywhere(disputed).compare("new", metrics="recall"))["verdict"] == "unlabelled"


def test_one_class_shows_nothing_of_precision(anywhere):
    positives = ALERTS.filter(y_true=1)
    for model in (anywhere(positives), anywhere(positives.clf.sweep(11))):
        table = model.check(threshold=0.2, at_least={"precision": 0.9, "recall": 0.5})
        assert table["status"].to_list() == ["no_evidence", "pass"]
        assert one(model.pick_threshold(maximize="f1"))["status"] == "no_evidence"
    with pytest.raises(CheckFailed, match="of one class"):
        clframe.assert_passed(table)


def test_a_reversed_model_is_never_favoured(anywhere):
    model = anywhere(ALERTS.with_columns(y_score=1 - pl.col("y_score")))
    rows = [
        one(model.check(at_least={"ks": 0.5})),
        one(model.pick_threshold()),
        one(model.pick_threshold(thresholds=11)),
        one(model.check(threshold=0.9, at_least={"recall": 0.01})),
    ]
    assert [(r["status"], noted(r, "worse_than_chance")) for r in rows] == [
        ("inconclusive", True)
    ] * 4
    assert rows[1]["threshold"] is None
    row = one(model.compare("y_score", y_score="challenger", metrics="recall"))
    assert row["q_value"] < 1e-4 < row["difference"]
    assert row["verdict"] == "inconclusive"


def test_classes_out_of_order_are_worse_than_chance(anywhere):
    labels = np.arange(300) % 3
    frame = pl.DataFrame({"y_true": labels, "y_score": np.eye(3)[labels] * 0.7 + 0.1})
    for order, is_noted in (([0, 1, 2], False), ([1, 2, 0], True)):
        row = one(anywhere(frame).report(labels=order, average="macro"))
        assert noted(row, "worse_than_chance") == is_noted


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_floor_on_a_count_sees_a_week_without_rows(anywhere, is_saved):
    frame = ALERTS.filter(pl.col("time").dt.week().is_in([3, 4, 6]))
    if is_saved:
        frame = frame.clf.report(every="1d", time="time", metrics=["total_scored", "f1"])
    table = anywhere(frame, time="time").check(
        every="1w", at_least={"total_scored": 1000, "recall": 0.1}
    )
    assert table["status"].to_list() == ["pass"] * 4 + ["fail"] + ["pass"] * 2
    empty_window = table.row(4, named=True)
    assert (empty_window["window_start"].date(), empty_window["value"]) == (date(2025, 1, 27), 0)


def test_two_models_are_averaged_over_the_same_classes(anywhere):
    labels = ["a", "b"] * 100
    frame = {"y_true": labels, "y_pred": ["tie", *labels[1:]], "new": labels[1:31] + labels[30:]}
    row = one(anywhere(frame).compare("new", average="macro", metrics="recall"))
    assert (row["champion"], row["challenger"], row["verdict"]) == (0.995, close(0.85), "worse")


def test_segments_do_not_move_the_total(anywhere):
    model = anywhere(ALERTS[:20_000])
    divided = model.compare("challenger", by="country", totals=True).filter(grouped_by="all")
    assert_same(divided.drop("grouped_by", "country"), model.compare("challenger"))


def test_a_tie_at_the_top(anywhere):
    model = anywhere({"y_true": [1] * 21 + [0] * 70, "y_score": [1.0] * 21 + [0.1] * 70})
    with pytest.raises(DataError, match="break the ties"):
        model.decide(at={"total_alerts": 20})
    table = model.sweep(at={"total_alerts": [0, 20, 21, 30, 50, 200]})
    assert table.filter(pl.col("notes").str.contains("tied_scores"))["target"].to_list() == [50, 20]


@pytest.mark.parametrize(("method", "suits"), [("exact", "recall"), ("delong", "gini")])
def test_a_method_that_no_metric_has_is_refused(clf, method, suits):
    model = clf(ALERTS[:1000])
    with pytest.raises(SchemaError, match="would change none"):
        model.report(metrics=["mcc", "brier"], ci=0.9, ci_method=method)
    assert len(model.report(metrics=["mcc", suits], ci=0.9, ci_method=method)) == 1


@pytest.mark.parametrize(
    ("won", "lost", "n_unlabelled", "verdict"),
    [
        (40, 0, 0, "better"),
        (5, 5, 0, "no_worse"),
        (0, 12, 0, "no_worse"),
        (0, 60, 0, "worse"),
        (200, 220, 0, "inconclusive"),
        (5, 5, 2, "no_worse"),
        (5, 5, 60, "unlabelled"),
    ],
)
def test_a_margin_gates_a_release(anywhere, won, lost, n_unlabelled, verdict):
    same = [(2000 - won - lost, 1, 1, 1), (9000, 0, 0, 0)]
    frame = blocks(*same, (won, 1, 0, 1), (lost, 1, 1, 0), (n_unlabelled, None, 1, 0))
    table = anywhere(frame).compare("new", margin={"recall": 0.02})
    assert table.select("metric", "margin").rows() == [("recall", 0.02), ("precision", None)]
    assert table["verdict"][0] == verdict
    if verdict in ("better", "no_worse"):
        clframe.assert_passed(table)
    else:
        with pytest.raises(CheckFailed, match=f"verdict={verdict}"):
            clframe.assert_passed(table)


def test_a_metric_without_a_margin_stops_the_gate_only_when_worse(clf):
    options = {"margin": {"fnr": 0.02}, "metrics": "precision"}
    few, many = (blocks((900, 1, 1, 1), (900, 0, 0, 0), (n, 0, 0, 1)) for n in (1, 30))
    clframe.assert_passed(clf(few).compare("new", **options))
    with pytest.raises(CheckFailed, match="metric=precision"):
        clframe.assert_passed(clf(many).compare("new", **options))
    with pytest.raises(SchemaError, match="compare with margin="):
        clframe.assert_passed(clf(few).compare("new"))


@pytest.mark.parametrize(("rows", "verdict"), [(100_000, "no_worse"), (500, "inconclusive")])
def test_the_same_ranking_is_no_worse_on_enough_rows(rows, verdict):
    halved = (pl.col("y_score") / 2).alias("halved")
    assert ALERTS[:rows].clf.compare(halved, margin={"roc_auc": 0.01})["verdict"].item() == verdict


@pytest.mark.parametrize("margin", [{"recall": -0.1}, {"recall": 2}, {"prevalence": 0.1}, {}, 0.1])
def test_a_bad_margin(margin):
    with pytest.raises(SchemaError, match="margin"):
        rare(0).clf.compare("new", margin=margin)


def test_bounds_for_each_class(anywhere):
    random = np.random.default_rng(0)
    labels = random.integers(3, size=900)
    odds = np.exp(random.normal(size=(900, 3)) + 2 * np.eye(3)[labels])
    frame = pl.DataFrame(odds / odds.sum(1, keepdims=True), ["a", "b", "c"])
    frame = frame.with_columns(y_true=pl.Series(["a", "b", "c"]).gather(labels))
    model = anywhere(frame, y_score={name: name for name in "abc"})
    bounds = {"average": "per_class", "at_least": {"precision": {"a": 0.95, "c": 0.5}}}
    assert model.check(**bounds).select("class_label", "bound", "status").rows() == [
        ("a", 0.95, "fail"),
        ("c", 0.5, "pass"),
    ]
    for confidence in (None, 0.9):
        policy = model.pick_threshold(maximize="recall", confidence=confidence, **bounds)
        for row, floor in zip(policy.iter_rows(named=True), (0.95, None, 0.5), strict=True):
            name, class_floor = row["class_label"], floor and {"precision": floor}
            alone = frame.clf(y_score=name, pos_label=[name]).pick_threshold(
                maximize="recall", at_least=class_floor, confidence=floor and confidence
            )
            assert row["threshold"] == alone["threshold"].item()
    with pytest.raises(DataError, match="has 'd', which is not a class"):
        model.check(average="per_class", at_least={"recall": {"d": 0.5}})


def test_a_gate_says_what_is_missing_and_what_to_pass():
    with pytest.raises(CheckFailed, match=r"(?s)Labels are missing.*allow_unlabelled=True"):
        clframe.assert_passed(rare(50).clf.check(**RECALL))
    with pytest.raises(CheckFailed, match=r"(?s)gave no answer.*allow_unscored=True"):
        clframe.assert_passed(pl.concat([rare(0), blocks((9, 1, None))]).clf.check(**RECALL))


@pytest.mark.parametrize(("n_unlabelled", "status"), [(2, "pass"), (150, "unlabelled")])
@pytest.mark.parametrize("group", ["a", "b"])
def test_parity_must_survive_the_missing_labels_of_either_group(clf, group, n_unlabelled, status):
    group_rows = blocks((500, 1, 1), (500, 1, 0), (5000, 0, 0))
    parts = [(group_rows, "a"), (group_rows, "b"), (blocks((n_unlabelled, None, 0)), group)]
    frame = pl.concat(part.with_columns(g=pl.lit(name)) for part, name in parts)
    table = clf(frame).disparity("g", against="a", metrics="recall")
    assert table["status"].to_list() == ["reference", status]


@pytest.mark.parametrize(
    ("usual", "now", "status"),
    [(0, 0, "steady"), (0, 2, "steady"), (0, 200, "unlabelled"), (200, 200, "steady")],
)
def test_steady_must_survive_more_missing_labels_than_usual(clf, usual, now, status):
    def week(number, n_unlabelled):
        rows = blocks((160 + number % 3, 1, 1), (40, 1, 0), (4000, 0, 0), (n_unlabelled, None, 0))
        return rows.with_columns(time=date(2025, 1, 6) + timedelta(weeks=number))

    model = clf(pl.concat([*(week(k, usual) for k in range(9)), week(9, now)]), time="time")
    options = {"reference": (None, "2025-03-10"), "every": "1w", "metrics": "recall"}
    assert model.monitor(**options)["status"][-1] == status
    assert model.monitor(**options, allow_unlabelled=0.1)["status"][-1] == "steady"


def test_the_page_says_what_it_cannot_judge(tmp_path):
    model = LATE[::4].clf(time="time")
    model.to_html(tmp_path / "p.html", search="country", reference=(None, "2025-02-01"))
    page = (tmp_path / "p.html").read_text("utf-8")
    assert "Weak spots cannot be searched for yet" in page
    assert "cannot be explained yet" in page


@pytest.mark.parametrize(("caught", "is_said"), [(68, False), (50, True)])
def test_the_worst_of_many_segments_is_worse_only_if_significant(caught, is_said):
    # 68 of 100 is under the whole's 79% at a level of 5%, and not at a twentieth of that.
    def segment(name, caught):
        return blocks((caught, 1, 1), (100 - caught, 1, 0), (100, 0, 0)).with_columns(g=name)

    frame = pl.concat(segment(k, 80 if k else caught) for k in range(20))
    assert ("weak_segment" in frame.clf.review(by="g").findings["kind"]) == is_said


def test_simulated_gates():
    assert verdicts.misses_last(200, 0.5, 0.95, runs=400)["false_pass"] <= 0.05
    assert verdicts.at_the_margin("plain", 300, runs=400)["recall"] <= 0.05
    assert verdicts.many_groups(runs=100)["some_fail"] <= 0.06


@pytest.mark.parametrize("pairs", [1, 4])
def test_matched_alerts_share_each_missing_label(anywhere, pairs):
    rows = [(1, 0.9, 0.9)] * 100 * pairs + [(0, 0.1, 0.1)] * 300 * pairs
    rows += [(None, 0.9, 0.1), (None, 0.1, 0.9)] * pairs
    model = anywhere(pl.DataFrame(rows, ["y_true", "y_score", "new"], orient="row"))
    for margin in (0.005, 0.015, 0.04, 0.2):
        matched, fixed = (
            one(model.compare("new", margin={"recall": margin}, metrics="recall", **rule))[
                "verdict"
            ]
            for rule in ({"match": "alerts"}, {"challenger_threshold": 0.9})
        )
        assert fixed == matched
    assert matched == "no_worse"


def test_a_withheld_worse_still_stops_the_gate():
    rows = blocks((300, 1, 1, 1), (200, 1, 1, 0), (50, 0, 1, 0), (2000, 0, 0), (500, None, 0))
    table = rows.clf.compare("new", margin={"precision": 0.05}, metrics=["precision", "recall"])
    assert table["verdict"].to_list() == ["better", "unlabelled"]
    with pytest.raises(CheckFailed, match="metric=recall"):
        clframe.assert_passed(table)
    swapped = rows.clf(y_pred="new").compare("y_pred", margin={"fpr": 0.5}, metrics="recall")
    assert swapped["verdict"][0] == "unlabelled"
    assert "metric=recall" not in message_or_nothing(swapped)


def message_or_nothing(table):
    try:
        clframe.assert_passed(table)
    except CheckFailed as failure:
        return str(failure)
    return ""


@pytest.mark.parametrize("kept", [0, 0.1])
def test_a_window_without_scores_stops_the_gate_and_shows_on_the_page(kept, tmp_path):
    is_lost = FROM_MARCH & (pl.int_range(pl.len()) % 10 >= 10 * kept)
    model = ALERTS.with_columns(y_score=pl.when(~is_lost).then("y_score")).clf(time="time")
    asked = {"reference": (None, date(2025, 3, 3)), "every": "1w"}
    table = model.monitor(**asked, metrics="recall")
    assert table["status"][-1] == "missing"
    assert "Scored rows are missing" in message_or_nothing(table)
    model.to_html(tmp_path / "page.html", **asked)
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "There is an outage" in page
    assert "No window is out of the ordinary" not in page


def test_a_model_that_skips_its_hard_cases_gets_no_threshold_or_search():
    is_hard = (pl.col("y_true") == 1) & (pl.col("y_score") < 0.2) | (
        pl.int_range(pl.len()) % 5 == 0
    )
    model = ALERTS.with_columns(y_score=pl.when(~is_hard).then("y_score")).clf
    for goal in ({"maximize": "f1"}, {"maximize": "recall", "shared_alerts": 100}):
        row = one(model.pick_threshold(**goal))
        assert (row["status"], noted(row, "unscored")) == ("inconclusive", True)
        allowed = one(model.pick_threshold(**goal, allow_unscored=True))
        assert (allowed["status"], allowed["threshold"]) == ("ok", row["threshold"])
    with pytest.raises(DataError, match="allow_unscored"):
        model.weak_slices("country")


def test_a_class_that_never_occurs_lends_no_negatives():
    actual, predicted = [0, 1, 2] * 40 + [None] * 3, [0, 1, 2] * 40 + [0] * 3
    scores = {f"s{k}": [float(prediction == k) for prediction in predicted] for k in range(4)}
    model = pl.DataFrame({"y_true": actual, **scores}).clf(y_score=dict(enumerate(scores)))
    # Were the three rows of class 1, there would be 3 false alerts among 246 negatives.
    for bound, status in ((0.012, "unlabelled"), (0.03, "pass")):
        assert one(model.check(average="micro", at_most={"fpr": bound}))["status"] == status


def test_infinite_scores_count_in_a_mean_only_if_they_weigh(anywhere):
    rows = pl.DataFrame({"y_true": 1, "y_score": [np.inf, -np.inf, 0.8, 0.2], "w": [0, 0, 1, 1]})
    assert one(anywhere(rows).report(metrics="mean_score"))["mean_score"] is None
    weighted = anywhere(rows).report(metrics="mean_score", sample_weight="w")
    assert one(weighted)["mean_score"] == close(0.5)
