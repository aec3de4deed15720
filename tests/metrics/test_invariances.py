"""What must hold for every metric in the registry, so a new one is tested as it is declared."""

import polars as pl
from hypothesis import given

from clframe._metrics.registry import METRICS
from tests.helpers import BINARY_METRICS, CELLS, assert_same, scored_rows


def measure(frame, **options):
    table = frame.clf.report(
        by="h", metrics=BINARY_METRICS, costs={"fn": "amount", "fp": 3}, threshold=0.4, **options
    )
    return table.select("h", pl.col(*CELLS, *BINARY_METRICS).cast(pl.Float64))


@given(scored_rows())
def test_row_order(frame):
    shuffled = frame.sample(fraction=1, shuffle=True, seed=1)
    assert_same(measure(frame, sample_weight="w"), measure(shuffled, sample_weight="w"))


@given(scored_rows())
def test_label_format(frame):
    as_text = frame.with_columns(pl.col("y_true").replace_strict({1: "a", 0: "b"}))
    assert_same(measure(frame), measure(as_text, pos_label="a"))


@given(scored_rows())
def test_whole_weights_are_repeated_rows_and_zero_is_no_row(frame):
    frame = frame.with_columns(times=(pl.col("w") * 2).cast(int))
    repeated = frame.with_columns(copy=pl.int_ranges("times")).explode("copy", empty_as_null=False)
    weighted = measure(frame, sample_weight="times").filter(pl.sum_horizontal(CELLS) > 0)
    assert_same(weighted, measure(repeated))


@given(scored_rows())
def test_values_and_intervals_stay_in_range(frame):
    table = frame.clf.report(
        by="h", metrics=BINARY_METRICS, costs={"fn": 1}, sample_weight="w", ci=0.95
    )
    for metric in (metric for metric in METRICS if metric.name in BINARY_METRICS):
        low, value, high = (pl.col(metric.name + end) for end in ("_low", "", "_high"))
        sound = value.is_between(*metric.range) & (low < high) & value.is_between(low, high)
        sound &= (low >= metric.range[0]) & (high <= metric.range[1])
        assert table.select(sound.all()).item(), metric.name


def test_a_perfect_model_beats_a_poor_one_in_the_declared_direction():
    def model(right):
        score = [0.8] * right + [0.2] * (20 - right) + [0.2] * 2 * right + [0.8] * 2 * (20 - right)
        return measure(
            pl.DataFrame({"y_true": [1] * 20 + [0] * 40, "y_score": score, "h": 0, "amount": 1})
        )

    good, poor = model(17), model(11)
    for metric in METRICS:
        if metric.better and metric.name in BINARY_METRICS:
            gain = good[metric.name].item() - poor[metric.name].item()
            assert gain > 0 if metric.better == "higher" else gain < 0, metric.name
