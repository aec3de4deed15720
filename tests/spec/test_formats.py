"""Labels, tags, numbers and times as people write them give the clean frame's table."""

import random
from datetime import UTC, date, datetime, timedelta, timezone

import duckdb
import pandas as pd
import polars as pl
import pytest

import clframe
from clframe import DataError, SchemaError
from tests.helpers import assert_same, close, counts, one

CLASSES = ["bird", "cat", "dog"]
DAY_FORMATS = ["%d/%m/%Y", "%m/%d/%y", "%b %d %Y", "%d %B %Y", "%Y%m%d", "%d.%m.%Y %H:%M"]


def respelt(rng, text):
    change = rng.choice([str, str.upper, str.title])
    return rng.choice(["", " "]) + change(text) + rng.choice(["", " ", "\n"])


def drawn(seed):
    """A clean synthetic frame, and the same as people might have typed it."""
    rng, size = random.Random(seed), 60

    def some(values):
        return [rng.choice(values) for _ in range(size)]

    clean = {name: some(["spam", "ham", "ham", None]) for name in ("y", "guess")}
    clean |= {name: some(CLASSES) for name in ("kind", "called")}
    clean |= {name: [rng.sample(CLASSES, rng.randrange(3)) for _ in range(size)] for name in "tu"}
    clean |= {"flag": some([1, 0, None]), "money": some([0.0, 12.5, 1250.0, 1234567.25])}
    clean |= {"s": some([i / 100 for i in range(101)])}
    clean["day"] = [datetime(2025, 12, 31) - timedelta(days=rng.randrange(90)) for _ in range(size)]
    messy = {
        name: [
            respelt(rng, v) if v else rng.choice(["NA", "", "#N/A", "null"]) for v in clean[name]
        ]
        for name in ("y", "guess", "kind", "called")
    }
    messy |= {n: [[respelt(rng, t) for t in tags] or [""] for tags in clean[n]] for n in "tu"}
    messy["flag"] = [
        rng.choice({1: ["1", "TRUE"], 0: ["0", " false"], None: ["n/a"]}[v]) for v in clean["flag"]
    ]
    return rng, pl.DataFrame(clean), pl.DataFrame(clean | messy)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "arguments",
    [
        {"y_true": "y", "y_pred": "guess", "pos_label": "spam"},
        {"y_true": "y", "y_score": "s", "pos_label": "spam", "metrics": "roc_auc", "ci": 0.9},
        {"y_true": "flag", "y_score": "s"},
        {"y_true": "kind", "y_pred": ["called", "kind"], "average": "per_class"},
        {"y_true": "kind", "y_pred": "called", "average": "macro", "ci": 0.9, "cluster": "s"},
        {"y_true": "kind", "y_score": dict.fromkeys(CLASSES, "s"), "average": "per_class"}
        | {"y_pred": "called", "metrics": ["recall", "roc_auc"]},
        {"y_true": "t", "y_pred": "u", "labels": CLASSES, "average": "per_class"},
    ],
)
def test_labels_and_tags(anywhere, seed, arguments):
    _, clean, messy = drawn(seed)
    assert_same(anywhere(messy).report(**arguments), anywhere(clean).report(**arguments))


def as_text(rng, number):
    usual = f"{number:,.2f}"
    european = usual.translate(str.maketrans(",.", ".,"))
    return [usual, f"${usual}", f"{european} €", european.replace(".", " ")][rng]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("convert", [pl.DataFrame.clone, pl.DataFrame.to_pandas])
def test_numbers_and_times_in_memory(seed, convert):
    _, clean, _ = drawn(seed)
    day, epoch = pl.col("day"), pl.col("day").dt.epoch
    days = [day.dt.to_string(day_format) for day_format in DAY_FORMATS]
    days += [epoch("s"), epoch("ms"), epoch("ns"), epoch("d") + 25_569.0, epoch("ms").cast(str)]
    days += [day.dt.to_string("%Y%m%d").cast(pl.Int64)]
    messy = clean.with_columns(
        day=days[seed],
        money=pl.Series([as_text(seed % 4, value) for value in clean["money"]]),
        s=pl.Series([[f"{v:.0%}", str(v).replace(".", ",")][seed % 2] for v in clean["s"]]),
    )
    asked = {"y_true": "flag", "y_score": "s", "amount": "money", "time": "day", "every": "1w"}
    actual, expected = (
        pl.DataFrame(convert(rows.drop("t", "u")).clf.sweep(**asked, metrics="amount_caught"))
        for rows in (messy, clean)
    )
    assert_same(actual, expected)


@pytest.mark.parametrize(
    ("written", "format"),
    [
        ("31/12/2025", "%d/%m/%Y"),
        ("Dec 31 2025", "%B %d %Y"),
        ("12/31/25", "%m/%d/%y"),
        (20251231, "%Y%m%d"),
        (1767139200000, "ms"),
        (1767139200.5, "s"),
        (46022, "excel"),
    ],
)
def test_a_format_works_anywhere_and_is_named_where_it_is_needed(anywhere, written, format):
    model = anywhere({"y_true": 1, "y_pred": 1, "t": [written, None]}, time="t")
    table = model.report(every="1d", time_format=format)
    assert table["window_start"].to_list() == [datetime(2025, 12, 31), None]
    try:
        actual, message = model.report(every="1d"), f"`time_format={format!r}`"
    except DataError as error:
        actual, message = table, str(error)
    assert actual.equals(table)
    assert f"`time_format={format!r}`" in message


def test_a_two_digit_year_is_not_the_first_century(anywhere):
    model = anywhere({"y_true": 1, "y_pred": 1, "t": ["31/12/25", "NA"]}, time="t")
    with pytest.raises(DataError, match="does not fit"):
        model.report(every="1y", time_format="%d/%m/%Y")
    starts = model.report(every="1y", time_format="%d/%m/%y")["window_start"]
    assert starts.to_list() == [datetime(2025, 1, 1), None]


def test_a_year_is_that_year():
    rows = pl.DataFrame({"y_true": 1, "y_pred": 1, "t": [2024, 2025]})
    starts = rows.clf.report(time="t", every="1y")["window_start"]
    assert starts.to_list() == [datetime(2024, 1, 1), datetime(2025, 1, 1)]


@pytest.mark.parametrize(
    ("times", "words"),
    [
        (["03/02/2026"], "3 February 2026.*2 March 2026"),
        (["25/01/30", "25/01/31"], "%d/%m/%y.*%y/%m/%d"),
        ([2025013112], "31 January 2025.*2034"),
        (["13/13/2026"], "no one usual format"),
        ([0, 172_792], "no one usual format"),
    ],
)
def test_times_with_two_readings_or_none(anywhere, times, words):
    with pytest.raises(DataError, match=words):
        anywhere({"y_true": 1, "y_pred": 1, "t": times}).report(time="t", every="1d")


@pytest.mark.parametrize(
    ("amounts", "words"),
    [
        (["1,250", "750"], "1250 or 1.25"),
        (["1.250", "750"], "1.25 or 1250"),
        (["$5", "€5"], "several currencies"),
        (["5%", "5"], "among percentages"),
        (["1,5", "2.5"], "cannot be read"),
        (["5", "five"], "'five'"),
    ],
)
def test_numbers_with_two_readings_or_none(amounts, words):
    rows = pl.DataFrame({"y_true": 1, "y_pred": 1, "money": amounts})
    with pytest.raises(SchemaError, match=words):
        rows.clf.report(amount="money", metrics="amount_caught")


def test_a_class_is_written_as_listed_or_as_it_always_is(clf):
    model = clf({"y_true": ["Cat", "DOG", "dog"], "y_pred": ["Cat", "Dog ", "dog"]})
    for labels, class_labels in ((None, ["Cat", "dog"]), (["CAT", "Dog"], ["CAT", "Dog"])):
        table = model.report(average="per_class", labels=labels)
        assert table.select("class_label", "tp").rows() == list(
            zip(class_labels, (1, 2), strict=True)
        )


def test_listed_variants_stay_apart(anywhere):
    model = anywhere({"y_true": ["a", "A", "NA"], "y_pred": ["a", "a", "NA"]})
    table = model.report(average="per_class", labels=["a", "A", "NA"])
    assert counts(table) == [(1, 1, 0, 1), (0, 0, 1, 2), (1, 0, 0, 2)]


def test_among_more_classes_a_word_for_missing_is_refused(anywhere):
    model = anywhere({"y_true": ["EU", "SA", "AS", "NA"], "y_pred": "EU"})
    for asked in ({"pos_label": ["EU"]}, {"average": "macro"}):
        with pytest.raises(DataError, match="'NA' looks like a missing label"):
            model.report(**asked)


def test_tags_that_were_split_need_no_list(clf):
    tags = {"y_true": ["a, b".split(","), ["Spam"]], "y_pred": [["a", "b"], ["spam"]]}  # noqa: SIM905
    table = clf(tags).report(average="micro", labels=["a", "b", "spam"], metrics="f1")
    assert one(table)["f1"] == 1
    table = pl.DataFrame(tags).clf.report(average="per_class")
    assert table.select("class_label", "tp").rows() == [("a", 1), ("b", 1), ("spam", 1)]


def test_objects_at_two_offsets_are_read_as_their_text_is():
    times = [datetime(2025, 3, 30, 1, 30, tzinfo=timezone(timedelta(hours=h))) for h in (1, 2)]
    rows = pd.DataFrame({"y_true": 1, "y_pred": 1, "t": pd.Series(times, dtype=object)})
    with pytest.raises(DataError, match="time_zone"):
        rows.clf.report(time="t", every="1d")
    starts = rows.clf.report(time="t", every="1d", time_zone="UTC")["window_start"]
    assert starts.to_list() == [datetime(2025, 3, day, tzinfo=UTC) for day in (29, 30)]


def test_an_empty_line_is_not_judged(anywhere):
    rows = {"g": ["a", "a", None], "y_true": [1, 0, None], "y_score": [0.9, 0.1, None]}
    table = anywhere(rows).check(by="g", totals=True, at_least={"recall": 0.9})
    assert table["status"].to_list() == ["pass", "pass"]
    rows["y_true"][2] = 1
    assert len(anywhere(rows).check(by="g", at_least={"recall": 0.9})) == 2


def test_a_grade_that_another_slice_holds_changes_nothing(anywhere):
    actual, predicted = [1, 2, 4, 4, 1, 2, 5, 5], [1, 4, 4, 2, 2, 2, 4, 5]
    rows = pl.DataFrame({"y_true": [*actual, 3], "y_pred": [*predicted, 3], "g": [0] * 8 + [1]})
    asked = {"by": "g", "average": "macro", "metrics": ["kappa_quadratic", "kappa_linear"]}
    alone, beside = (anywhere(frame).report(**asked, ci=0.9)[0] for frame in (rows[:8], rows))
    assert_same(alone, beside)
    # Squared distances add up to 10, against 34 by chance.
    assert one(alone)["kappa_quadratic"] == close(1 - 10 / 34)


def test_a_probability_may_be_rounded_past_one(anywhere):
    model = anywhere({"y_true": [0, 0, 1, 1], "y_score": [-0.00001, 0.1, 0.9, 1.00001]})
    row = one(model.report(metrics=["brier", "log_loss", "recall"]))
    assert (row["brier"], row["recall"]) == (close(0.005), 1)
    assert row["log_loss"] == close(0.0526802578)
    assert model.calibration()["n"].sum() == 4


@pytest.mark.parametrize("delay", ["30d", timedelta(days=30), "720h"])
def test_labels_are_believed_until_so_long_before_the_last_row(anywhere, delay):
    days = [date(2025, 3, 1) - timedelta(days=back) for back in (0, 30, 31)]
    model = anywhere({"y_true": 1, "y_pred": 1, "t": days}, time="t", labelled_until=delay)
    assert model.report().select("n", "n_unlabelled").row(0) == (1, 2)


def test_a_cluster_may_take_several_columns(anywhere):
    _, rows, _ = drawn(0)
    model = anywhere(rows.with_columns(both=pl.concat_str("kind", "called")), y_true="flag")
    listed, joined = (
        model.report(y_score="s", ci=0.9, cluster=cluster)
        for cluster in (["kind", "called"], "both")
    )
    assert_same(listed, joined)
    assert not listed.equals(model.report(y_score="s", ci=0.9, cluster="kind"))


def test_metrics_of_the_whole_matrix_need_no_average(anywhere):
    model = anywhere(drawn(0)[1], y_true="kind", y_pred="called", labels=CLASSES)
    asked = {"metrics": ["accuracy", "mcc", "kappa_linear"], "ci": 0.9}
    assert_same(model.report(**asked), model.report(**asked, average="weighted"))
    assert one(model.check(at_least={"accuracy": 0.1}))["status"] == "pass"
    assert one(model.compare("kind", metrics="accuracy"))["verdict"] == "better"
    with pytest.raises(DataError, match="average="):
        model.report(metrics=["accuracy", "f1"])


def test_a_threshold_is_named_once():
    rows = drawn(0)[1].with_columns(cut=pl.when(pl.col("kind") == "cat").then(0.2))
    plain = rows.clf(y_true="flag", y_score="s")
    model = plain(threshold="cut", default_threshold=0.8)
    assert model.report().equals(plain.report(threshold="cut", default_threshold=0.8))
    for rule in ({"threshold": 0.3}, {"at": {"recall": 0.5}}, {"y_pred": "flag"}):
        assert model.report(**rule).equals(plain.report(**rule))
    assert model.sweep().equals(plain.sweep())
    with pytest.raises(SchemaError, match="neither an argument"):
        model.sweep(threshold=0.3)


def test_an_engine_reads_each_distinct_time_once_up_to_a_limit():
    rows = duckdb.sql(
        "select 1 y_true, 1 y_pred, strftime(make_timestamp(range * 1000000), '%d/%m/%Y %X') t "
        "from range(1000001)"
    )
    with pytest.raises(DataError, match="over 1,000,000 distinct"):
        clframe.evaluate(rows, time="t", time_format="%d/%m/%Y %T").report(every="1d")


@pytest.mark.parametrize(
    ("actual", "predicted", "options", "accuracy"),
    [
        ([1, 2, 3, 3, 2], ["1", "2", "3", "refused", "1"], {"abstain": True}, 3 / 4),
        ([1, 2, 3, 3, 2], ["1", "2.0", "**3**", "no", "1"], {"abstain": True}, 3 / 4),
        ([1.0, 2.0, 3.0, None], ["1", "2", "1", "3"], {}, 2 / 3),
        (["01", "10", "12", "02"], [10, 10, 12, 12], {}, 2 / 4),
        (["1", "2", "3", "3"], [1, 2, 3, -1], {"abstain": -1}, 1),
        (["caf\xe9", "tea", "milk"], ["cafe\u0301", "tea", "tea"], {}, 2 / 3),
    ],
)
def test_a_class_is_the_same_as_a_number_or_as_text(anywhere, actual, predicted, options, accuracy):
    model = anywhere({"y_true": actual, "y_pred": predicted}, **options)
    assert model.report(average="micro")["accuracy"].item() == pytest.approx(accuracy)


@pytest.mark.parametrize(
    ("actual", "classes"),
    [
        (["1.0", "2", "3"], [1, 2, 3]),
        ([1, 2, 3], ["1", "2", "3"]),
        (["e\u0301", "b", "c"], "\xe9bc"),
    ],
)
def test_so_it_is_beside_class_scores_and_units(anywhere, actual, classes):
    data = {"y_true": actual, "a": [0.8, 0.1, 0.7], "b": [0.1, 0.8, 0.1], "c": [0.1, 0.1, 0.2]}
    model = anywhere(data)
    scores = dict(zip(classes, "abc", strict=True))
    assert model.report(y_score=scores, average="micro", metrics="roc_auc")["n"].item() == 3
    assert model.report(y_score=scores, average="micro")["accuracy"].item() == pytest.approx(2 / 3)
    cases = model.report(y_score="a", pos_label=[classes[0]], unit="c")
    assert cases.select("tp", "fp", "fn", "tn").row(0) == (1, 1, 0, 0)


def test_text_among_numbered_classes_must_be_named(clf):
    with pytest.raises(clframe.DataError, match="abstain="):
        clf({"y_true": [1, 2, 3], "y_pred": ["1", "2", "refused"]}).report(average="micro")


@pytest.mark.parametrize(
    ("text", "format"),
    [
        ("2025-03-04 10:00:00.500000", "%Y-%m-%d %H:%M:%S.%f"),
        ("2025-03-04 10:00:00.5", "%Y-%m-%d %H:%M:%S.%f"),
        ("2025-W01-2", "%G-W%V-%u"),
        ("2025 10 3", "%Y %W %w"),
    ],
)
def test_a_time_format_reads_as_in_python(clf, text, format):
    model = clf({"y_true": [1], "y_pred": [1], "day": [text]}, time="day", time_format=format)
    assert model.report(every="1ms")["window_start"].item() == datetime.strptime(text, format)


@pytest.mark.parametrize("format", ["%Y-%m-%d %H:%M %Z", "%Y-%m-%d %H:%M:%S,%f"])
def test_a_time_format_that_would_read_otherwise_is_refused(clf, format):
    model = clf({"y_true": [1], "y_pred": [1], "day": ["2025-03-04 10:00 EST"]}, time="day")
    with pytest.raises(clframe.SchemaError, match=f"has {format[-2:]}"):
        model.report(every="1h", time_format=format)
