"""Inputs that would give a plausible table, and must get a note or an error."""

import io
import unicodedata

import numpy as np
import polars as pl
import pytest

from clframe import DataError
from tests.helpers import assert_same, close, one


@pytest.mark.parametrize("order", [1, -1])
def test_models_on_two_scales_cannot_share_a_threshold(anywhere, alerts, order):
    model = anywhere(alerts.with_columns(points=pl.col("challenger") * 999 + 1))
    first, second = ["y_score", "points"][::order]
    with pytest.raises(DataError, match=r"'y_score' lie within 0..1.*'points' do not"):
        model.sweep([0.2, 0.5], y_score=[first, second])
    assert len(model.report(y_score=[first, second], metrics="roc_auc")) == 2
    if hasattr(model, "kind"):
        with pytest.raises(DataError, match=r"challenger_threshold=.*match="):
            model.compare(second, y_score=first, threshold=0.5)
        assert len(model.compare(second, y_score=first, threshold=0.5, challenger_threshold=0.5))


def test_a_few_scores_beyond_one_are_the_same_scale(clf, alerts):
    rows = alerts.with_columns(wider=pl.col("challenger") * 1.5)
    assert len(clf(rows).compare("wider", threshold=0.5)) == 3


@pytest.mark.parametrize("metrics", [None, "roc_auc", "gini"])
def test_reversed_scores_get_a_note(anywhere, metrics):
    labels = [1] * 20 + [0] * 20
    for scores, note in ((labels[::-1], "worse_than_chance"), (labels, None)):
        assert (
            one(anywhere({"y_true": labels, "y_score": scores}).report(metrics=metrics))["notes"]
            == note
        )


def test_chance_seldom_gets_that_note():
    random = np.random.default_rng(0)
    size = 400_000
    rows = pl.DataFrame(
        {
            "g": np.arange(size) // 200,
            "y_true": random.random(size) < 0.2,
            "y_score": random.random(size),
        }
    )
    notes = rows.clf.report(by="g", metrics=["mcc", "roc_auc"])["notes"]
    assert notes.str.contains("worse_than_chance").sum() <= 10


def test_keys_that_differ_only_in_format_are_noted_and_kept_apart(anywhere):
    keys = ["US", "us", "US ", "GB", None, "é", unicodedata.normalize("NFD", "é")]
    table = anywhere({"k": keys, "j": 1, "y_true": 1, "y_pred": 1}).report(
        by=["j", "k"], totals=True
    )
    noted = table.filter(pl.col("notes").str.contains("similar_key"))
    assert sorted(noted["k"]) == sorted([*keys[:3], *keys[5:]] * 2)


def test_net_benefit_needs_probabilities(anywhere):
    with pytest.raises(DataError, match="net_benefit needs probabilities"):
        anywhere({"y_true": [1, 0], "y_score": [2.1, 0.1]}).report(
            threshold=0.2, metrics="net_benefit"
        )


def test_a_threshold_in_percent_is_refused_only_beside_probabilities(anywhere):
    model = anywhere({"y_true": [1, 0], "y_score": [0.9, 0.1], "points": [90.0, 10.0]})
    with pytest.raises(DataError, match=r"threshold=0\.3"):
        model.report(threshold=30)
    assert one(model.report(threshold=30, y_score="points"))["tp"] == 1
    assert one(model.report(threshold=2))["tp"] == 0


def test_a_base_rate_for_each_segment(anywhere, alerts):
    rates = {"web": 0.1, "app": 0.01, "store": 0.3}
    rows = alerts.with_columns(rate=pl.col("channel").replace_strict(rates))
    metrics = ["prevalence", "precision", "average_precision", "brier"]
    table = anywhere(rows).report(
        by="channel", totals=True, assume_prevalence="rate", metrics=metrics
    )
    for row in table.to_dicts():
        slice_rows = rows if row["channel"] is None else rows.filter(channel=row["channel"])
        expected = one(
            slice_rows.clf.report(assume_prevalence=slice_rows["rate"].mean(), metrics=metrics)
        )
        assert [row[name] for name in metrics] == [close(expected[name]) for name in metrics]
    saved = rows.clf.report(by=["channel", "rate"])
    rolled = saved.clf.rollup(
        by="channel", totals=True, assume_prevalence="rate", metrics=metrics[:2]
    )
    assert_same(rolled, table.drop(metrics[2:]))
    for source, method in ((rows, "report"), (saved, "rollup")):
        with pytest.raises(DataError, match="strictly between 0 and 1"):
            getattr(source.clf, method)(assume_prevalence=pl.col("rate") * 10)


def test_measurements_are_searched_as_ranges(clf, alerts):
    edge = alerts["amount"].sort()[len(alerts) * 9 // 10]
    rows = alerts.with_columns(
        pl.col("amount").cast(pl.Float32),
        y_pred=(pl.col("y_true") == 1) & (pl.col("amount") < edge),
        few=(pl.col("customer") % 3).cast(pl.Float64),
    )
    rows = rows.with_columns(amount=pl.when(pl.int_range(pl.len()) > 0).then("amount"))
    weak_slice = one(clf(rows.drop("y_score")).weak_slices(["amount", "few"]))
    assert (weak_slice["slice"], weak_slice["amount"]) == (
        f"amount=[{edge}, inf)",
        close(edge, 1e-6),
    )
    assert weak_slice["value"] == 0
    by_value = rows.clf.weak_slices("few", y_pred=(pl.col("y_true") == 1) & (pl.col("few") > 0))
    assert by_value["slice"].to_list() == ["few=0.0"]


def test_shards_with_totals_all_count_or_are_refused(clf, alerts):
    def shard(country, by):
        return alerts.filter(country=country).clf.report(by=by, totals=True)

    def rolled(by):
        both = pl.concat([shard("BR", ["country", "channel"]), shard("US", by)], how="diagonal")
        return clf(both).rollup(by="country")

    assert rolled(["channel", "country"])["country"].to_list() == ["BR", "US"]
    for by in ("country", None):
        with pytest.raises(DataError, match="some slices lack it"):
            rolled(by)
    filtered = shard("BR", "channel").filter(pl.col("channel").ne_missing("web"))
    assert one(clf(filtered).rollup())["n"] == filtered["n"][:2].sum()


@pytest.mark.parametrize("by", ["country", ["country", "channel"]])
def test_totals_without_their_mark(clf, alerts, by):
    saved = alerts.clf.sweep(3, by=by, every="1mo", time="time", totals=True)
    with pytest.raises(DataError, match="lost its grouped_by"):
        clf(saved.drop("grouped_by")).rollup()
    missing = alerts.with_columns(pl.col("country").replace("BR", None))
    assert one(clf(missing.clf.report(by=by)).rollup())["n"] == len(alerts)


def test_intervals_that_csv_loads_as_text_are_no_keys(clf):
    segment = np.arange(1500) // 10
    rows = pl.DataFrame(
        {"g": segment, "y_true": (segment >= 120) & (np.arange(1500) % 2 == 0), "y_score": 0.7}
    )
    saved = pl.read_csv(io.StringIO(rows.clf.sweep([0.5, 0.9], by="g", ci=0.95).write_csv()))
    assert saved.schema["recall_low"] == pl.String
    assert_same(clf(saved).rollup(), rows.clf.sweep([0.5, 0.9]))
