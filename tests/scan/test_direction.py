"""`direction="lower"` on negated scores gives the same table, with its thresholds negated."""

import inspect
from math import inf

import polars as pl
import pytest

import clframe
from clframe import DataError, SchemaError, plot
from tests.backends import draws
from tests.backends.test_one_answer import answer
from tests.helpers import assert_same, counts, one

ALERTS = clframe.datasets.make_alerts(5000, seed=1)
POINTS = ALERTS.with_columns(points=(850 - 550 * pl.col("y_score").sqrt()).round())
CARD = POINTS.clf(y_score="points", direction="lower")
ON_THE_SCALE = pl.col("^(challenger_)?threshold$")


def negated(given):
    if isinstance(given, pl.DataFrame):
        return given.with_columns(-pl.col("threshold"))
    if isinstance(given, dict):
        return {name: threshold and -threshold for name, threshold in given.items()}
    return (
        [-threshold for threshold in given]
        if isinstance(given, list)
        else given
        if given in ("all", "cut")
        else -given
    )


@pytest.mark.parametrize("seed", [s for s in range(300) if not draws.draw(s).saved_by])
def test_any_call(seed):
    drawn = draws.draw(seed)
    higher = {name: value for name, value in drawn.arguments.items() if name != "direction"}
    parameters = inspect.signature(getattr(clframe.Evaluation, drawn.method)).parameters
    # What is for probabilities has no counterpart.
    if "thresholds" in parameters and higher.get("thresholds") in (3, 11, "logit"):
        higher["thresholds"] = [0.2, 0.5]
    if drawn.method == "sweep" and not {"at", "thresholds"} & higher.keys():
        higher["thresholds"] = [0.2, 0.5]
    if "threshold" in parameters and "at" not in higher and "y_score" in higher:
        higher.setdefault("threshold", 0.5)
    scaled = ("threshold", "thresholds", "default_threshold", "challenger_threshold")
    lower = higher | {name: negated(higher[name]) for name in scaled if name in higher}
    if isinstance(bands := higher.get("bands"), list | dict):
        lower["bands"] = negated(bands[::-1] if isinstance(bands, list) else bands)
    frame = pl.DataFrame(drawn.columns, draws.SCHEMA)
    drawn.arguments = higher
    expected = answer(drawn, frame, pl.DataFrame.clone)
    drawn.arguments = lower | {"direction": "lower"}
    scores = pl.col("^(s|s_2|narrow|cut|[pq]_.)$")
    actual = answer(drawn, frame.with_columns(-scores), pl.DataFrame.clone)
    if isinstance(actual, SchemaError) and "probability" in str(actual):
        return
    assert type(actual) is type(expected), (actual, expected)
    if isinstance(actual, pl.DataFrame) and "mean_score" not in str(higher):
        actual = actual.with_columns(-ON_THE_SCALE)
        actual = actual.with_columns(-scores) if drawn.method == "decide" else actual
        if drawn.method == "bands":
            actual = actual.with_columns(
                score_low=-pl.col("score_high"), score_high=-pl.col("score_low")
            )
        assert_same(*(table.drop("design", strict=False) for table in (actual, expected)), 1e-6)


def test_a_score_at_the_threshold_alerts(anywhere):
    model = anywhere({"y_true": [1, 1, 0, 0], "y_score": [580, 600, 600, 700]}, direction="lower")
    row = one(model.report(threshold=600, metrics=["roc_auc", "mean_score"], ci=0.9))
    assert (row["threshold"], row["tp"], row["fp"], row["design"]) == (600, 2, 1, "lower")
    assert (row["roc_auc"], row["mean_score"]) == (0.875, 620)
    assert 500 < row["mean_score_low"] < 620 < row["mean_score_high"]
    table = model.sweep([-inf, 590, inf])
    assert table.select("threshold", "tp", "fp").rows() == [(inf, 2, 2), (590, 1, 0), (-inf, 0, 0)]
    never = model.pick_threshold(thresholds=[650], at_most={"alerts": 0}, maximize="recall")
    assert one(never)["threshold"] == -inf


def test_each_model_has_its_own(anywhere):
    model = anywhere(POINTS, direction={"points": "lower"})
    table = model.report(y_score=["y_score", "points"], metrics="roc_auc")
    assert table["design"].to_list() == [None, "lower"]
    assert table["roc_auc"][1] == pytest.approx(table["roc_auc"][0], abs=0.001)
    row = one(model.compare("points", threshold=0.25, challenger_threshold=575, metrics="recall"))
    assert (row["challenger_threshold"], row["difference"]) == (575, pytest.approx(0, abs=0.02))
    with pytest.raises(SchemaError, match="no column"):
        model.report(direction={"pionts": "lower"})


def test_a_saved_sweep_knows_its_direction():
    grid, extra = [400, 500, 600, 700], ["total_scored", "mean_score"]
    saved = CARD.sweep(grid, by=["country", "channel"], metrics=extra).clf
    asked = {"by": "country", "metrics": extra}
    assert_same(saved.rollup(**asked, ci=None), CARD.sweep(grid, **asked))
    goal = {"by": "country", "thresholds": grid, "at_least": {"precision": 0.5}}
    assert_same(saved.pick_threshold(**goal), CARD.pick_threshold(**goal))
    bound = {"threshold": 600, "at_least": {"recall": 0.3}, "confidence": 0.9}
    assert_same(saved.check(**bound), CARD.check(**bound))


def test_the_other_direction_is_refused():
    policy, usual = CARD.pick_threshold(by="country"), ALERTS.clf.pick_threshold(by="country")
    assert counts(CARD.report(by="country", threshold=policy)) == counts(policy)
    for call in (
        lambda: CARD.report(threshold=policy, direction=None),
        lambda: CARD.report(threshold=usual),
        lambda: policy.clf.rollup(by="country", direction="higher"),
        lambda: usual.clf.rollup(by="country", direction="lower"),
    ):
        with pytest.raises(DataError, match="was made with direction"):
            call()
    with pytest.raises(DataError, match="'lower' in their design"):
        pl.concat([policy, usual], how="diagonal").select(policy.columns).clf.rollup()
    with pytest.raises(SchemaError, match="probability of the positive class"):
        CARD.calibration()


def test_pictures(tmp_path):
    grid = [400, 500, 600, 700]
    lower = CARD.sweep(grid)
    higher = POINTS.clf.sweep([-threshold for threshold in grid], y_score=-pl.col("points"))
    for draw in (plot.roc, plot.pr):
        ours, theirs = (pl.DataFrame(draw(table).data) for table in (lower, higher))
        assert ours.select("x", "value").equals(theirs.select("x", "value"))
        assert "600.0" in ours["threshold"]
    bars = pl.DataFrame(plot.scores(lower).data).filter(actual="positive", x=500, x2=600)
    within = POINTS.filter(pl.col("points").is_between(500, 600, "right"), y_true=1)
    assert bars["count"].item() == len(within)
    CARD.to_html(tmp_path / "page.html", at={"fpr": 0.05}, by="country")
    assert "low scores alert" in (tmp_path / "page.html").read_text("utf-8")
