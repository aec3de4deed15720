"""What `compare`, `leaderboard` and `disparity` look at by default. All rows are synthetic."""

import datetime
import io

import duckdb
import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.metrics import average_precision_score

import clframe
from clframe._cli.main import main
from clframe._display.text_table import print_result
from clframe.errors import CheckFailed

tp, fp, fn = pl.col("tp"), pl.col("fp"), pl.col("fn")


@pytest.fixture(scope="module")
def alerts():
    rows = clframe.datasets.make_alerts(20_000, seed=0)
    return rows.with_columns(noise=np.random.default_rng(0).random(len(rows)))


# Both kinds of error


def test_noise_does_not_pass_on_recall_alone(alerts):
    table = alerts.clf.compare("noise", threshold=0.2, margin={"recall": 0.02})
    assert table.select("metric", "verdict", "margin").rows() == [
        ("recall", "better", 0.02),
        ("precision", "worse", None),
    ]
    with pytest.raises(CheckFailed, match=r"(?s)metric=precision.*add it to margin="):
        clframe.assert_passed(table)


def test_a_timid_challenger_does_not_pass_on_false_alarms_alone(alerts):
    table = alerts.clf.compare(
        "y_score", threshold=0.2, challenger_threshold=0.8, margin={"fpr": 0.01}
    )
    with pytest.raises(CheckFailed, match="metric=recall"):
        clframe.assert_passed(table)


def paired_decisions(*groups):
    """Rows from groups of a label, the champion's decision, the challenger's, and a size."""
    rows = [group[:3] for group in groups for _ in range(group[3])]
    return pl.DataFrame(rows, dict.fromkeys(["y_true", "y_pred", "new"], pl.Int8), orient="row")


ALIKE = [(1, 1, 1, 1600), (1, 0, 0, 400), (0, 1, 1, 400), (0, 0, 0, 17_000)]
NEARLY_ALIKE = [*ALIKE, (0, 1, 0, 20), (0, 0, 1, 20), (1, 0, 1, 5), (1, 1, 0, 5)]


@pytest.mark.parametrize("labelled", [ALIKE, NEARLY_ALIKE])
@pytest.mark.parametrize(
    ("missing", "allowance"),
    [((None, 0, 1, 150), "allow_unlabelled"), ((0, 0, None, 5000), "allow_unscored")],
)
def test_missing_rows_cannot_hide_the_other_kind_of_error(labelled, missing, allowance):
    rows, margin = paired_decisions(*labelled, missing), {"recall": 0.02}
    with pytest.raises(CheckFailed, match=r"1 of 2 checks.*\n.*metric=precision.*could_be_worse"):
        clframe.assert_passed(rows.clf.compare("new", margin=margin))
    clframe.assert_passed(rows.clf.compare("new", margin=margin, **{allowance: True}))


@pytest.mark.parametrize("labelled", [ALIKE, NEARLY_ALIKE])
@pytest.mark.parametrize("missing", [(None, 0, 1, 2), (None, 0, 0, 150), (0, 0, None, 2)])
def test_missing_rows_that_can_hide_no_loss_do_not_stop_the_gate(labelled, missing):
    rows = paired_decisions(*labelled, missing)
    clframe.assert_passed(rows.clf.compare("new", margin={"recall": 0.02}))


def test_always_alerting_does_not_pass_on_a_frame_of_positives():
    table = paired_decisions((1, 1, 1, 60), (1, 0, 1, 40)).clf.compare("new", margin={"recall": 0})
    with pytest.raises(CheckFailed, match=r"metric=precision.*could_be_worse"):
        clframe.assert_passed(table)


def test_a_better_challenger_still_passes(alerts):
    table = alerts.clf.compare("challenger", threshold=0.2, match="alerts", margin={"recall": 0.02})
    clframe.assert_passed(table)


@pytest.mark.parametrize(
    ("with_margin", "added"),
    [
        *[([name], ["precision"]) for name in ("tpr", "fnr", "npv", "lr_negative")],
        *[([name], ["precision"]) for name in ("amount_recall", "amount_missed", "amount_caught")],
        *[([name], ["recall"]) for name in ("ppv", "specificity", "fdr", "lift", "lr_positive")],
        *[([name], []) for name in ("f1", "f10", "mcc", "accuracy", "net_benefit", "d_prime")],
        (["roc_auc"], []),
        (["recall", "fpr"], []),
        (["recall", "f1"], []),
        (["recall", "npv"], ["precision"]),
        (["recall", "roc_auc"], ["precision"]),
        ([clframe.metric("caught", tp / (tp + fn))], ["precision"]),
        ([clframe.metric("harm", 500 * fn + fp, better="lower")], []),
    ],
)
def test_only_the_uncovered_kind_of_error_is_added(alerts, with_margin, added):
    margin = dict.fromkeys(with_margin, 0.02)
    table = alerts.head(2000).clf.compare("challenger", margin=margin, amount="amount")
    assert table.filter(pl.col("margin").is_null())["metric"].to_list() == added


@pytest.mark.parametrize(
    ("costs", "added"),
    [({"fn": "amount"}, ["precision"]), ({"fp": 1}, ["recall"]), ({"fp": 1, "fn": 9}, [])],
)
def test_a_cost_covers_the_errors_that_have_a_price(alerts, costs, added):
    table = alerts.clf.compare("challenger", margin={"cost": 1}, costs=costs)
    assert table["metric"].to_list() == ["cost", *added]


def test_named_metrics_get_no_addition(alerts):
    table = alerts.clf.compare("noise", margin={"recall": 0.02}, metrics="recall")
    assert table["metric"].to_list() == ["recall"]


def test_the_command_and_the_page_see_the_other_kind_of_error(alerts, tmp_path):
    rows, page = tmp_path / "rows.parquet", tmp_path / "page.html"
    alerts.write_parquet(rows)
    command = ["compare", str(rows), "--challenger", "noise", "--margin", "recall=0.02"]
    assert main(command) == 1
    assert main([*command, "--metrics", "recall"]) == 0
    alerts.clf.to_html(page, challenger="noise", margin={"recall": 0.02})
    sentence = page.read_text().split("The challenger is ")[1].split("</li>")[0]
    assert "precision" in sentence.split("worse on")[1]


# The leaderboard


@pytest.fixture(scope="module")
def two_scales():
    """The stronger model was trained on balanced classes, and the weaker one is calibrated."""
    random = np.random.default_rng(0)
    y_true = random.random(30_000) < 0.01
    strong, weak = (random.normal(size=len(y_true)) + gap * y_true for gap in (2.9, 2.4))
    rows = pl.DataFrame(
        {
            "y_true": y_true,
            "strong": expit(2.9 * strong - 2.9**2 / 2),
            "weak": expit(2.4 * weak - 2.4**2 / 2 - np.log(99)),
        }
    )
    return rows.with_columns(part=pl.int_range(pl.len()) % 3, pair=pl.int_range(pl.len()) // 6)


MODELS = ["weak", "strong"]


def test_scores_are_ranked_by_average_precision(two_scales, tmp_path):
    board = two_scales.clf.leaderboard(y_score=MODELS)
    assert board.select("model_column", "status").rows() == [("strong", "best"), ("weak", "worse")]
    expected = [average_precision_score(two_scales["y_true"], two_scales[m]) for m in MODELS[::-1]]
    assert board["value"].to_list() == pytest.approx(expected)
    assert board.columns[-3:] == ["notes", "value_low", "value_high"]

    two_scales.clf.to_html(tmp_path / "page.html", y_score=MODELS)
    sentence = (tmp_path / "page.html").read_text().split("the best by ")[1].split("</li>")[0]
    assert "average precision" in sentence


@pytest.mark.parametrize(
    "arguments",
    [
        {"y_score": MODELS, "threshold": 0.5},
        {"y_score": MODELS, "at": {"fpr": 0.01}},
        {"y_score": MODELS, "unscored": "wrong"},
        {"y_pred": [pl.col(name) > 0.5 for name in MODELS]},
        {"y_score": MODELS, "y_pred": [pl.col(name) > 0.5 for name in MODELS]},
    ],
)
def test_decisions_are_ranked_by_mcc(two_scales, arguments):
    assert set(two_scales.clf.leaderboard(**arguments)["metric"]) == {"mcc"}


@pytest.mark.parametrize("metric", ["average_precision", "mcc", "recall", "brier"])
@pytest.mark.parametrize(
    "arguments",
    [
        {"by": "part", "totals": True},
        {"fold": "part"},
        {"cluster": "pair"},
        {"sample_weight": pl.col("part") + 1},
        {"at": {"fpr": 0.01}},
    ],
)
def test_a_value_has_the_interval_of_a_report(two_scales, metric, arguments):
    models = two_scales.head(6000).clf(y_score=MODELS)
    board = models.leaderboard(metric=metric, ci=0.9, **arguments)
    report = models.report(metrics=metric, ci=0.9, **arguments)
    for end in ("low", "high"):
        assert sorted(board[f"value_{end}"]) == pytest.approx(sorted(report[f"{metric}_{end}"]))


def test_a_key_may_be_named_like_a_pattern(two_scales):
    board = two_scales.rename({"part": "^a.*$"}).clf.leaderboard(y_score=MODELS, by="^a.*$")
    assert board.get_column("^a.*$").to_list() == [0, 0, 1, 1, 2, 2]


# Disparity


def groups_with_rates(**size_and_rate):
    return pl.concat(
        pl.DataFrame({"group": name, "y_pred": np.arange(size) < round(size * rate)})
        for name, (size, rate) in size_and_rate.items()
    )


EITHER_SIDE = {"a": (60_000, 0.5), "b": (40_000, 0.415), "c": (40_000, 0.605)}
WHY = ["group", "status", "other_group", "other_value"]


@pytest.mark.parametrize(
    "convert",
    [
        pl.DataFrame.clone,
        pl.DataFrame.lazy,
        pl.DataFrame.to_pandas,
        lambda rows: duckdb.from_arrow(rows.to_arrow()),
    ],
)
def test_groups_on_either_side_of_the_largest_fail(convert):
    rows = convert(groups_with_rates(**EITHER_SIDE))
    with pytest.raises(CheckFailed, match=r"(?s)2 of 2.*other_group=c, other_value=0.605"):
        clframe.assert_passed(clframe.evaluate(rows).disparity("group"))


def test_a_named_reference_is_the_only_comparison():
    table = groups_with_rates(**EITHER_SIDE).clf.disparity("group", against="a")
    clframe.assert_passed(table)
    assert table["other_group"].count() == 0


def test_one_outlier_does_not_fail_the_ordinary_groups():
    rows = groups_with_rates(a=(9000, 0.5), b=(8000, 0.5), c=(8000, 0.1))
    assert rows.clf.disparity("group").select(WHY).rows() == [
        ("a", "reference", None, None),
        ("b", "pass", None, None),
        ("c", "fail", None, None),
    ]


def test_small_extreme_groups_do_not_hide_a_pair():
    rows = groups_with_rates(**EITHER_SIDE, d=(2, 0), e=(2, 1))
    assert rows.clf.disparity("group").select(WHY).rows()[1:] == [
        ("b", "fail", "c", 0.605),
        ("c", "fail", "b", 0.415),
        ("d", "inconclusive", None, None),
        ("e", "inconclusive", None, None),
    ]


def test_groups_are_compared_only_within_their_slice():
    low = groups_with_rates(a=(60_000, 0.5), b=(40_000, 0.415)).with_columns(site=1)
    high = groups_with_rates(a=(60_000, 0.5), c=(40_000, 0.605)).with_columns(site=2)
    table = pl.concat([low, high]).clf.disparity("group", by="site", totals=True)
    assert table.filter(status="fail")["grouped_by"].n_unique() == 1
    assert table.filter(status="fail")["site"].to_list() == [None, None]


def test_the_level_is_shared_among_all_pairs():
    # Against 0.5, a rate of 0.364 in 1,500 rows is 2.8 standard errors under 0.4. That is enough
    # for 5 comparisons (2.58), and not for 15 (2.94).
    others = dict.fromkeys("cdef", (1000, 0.45))
    rows = groups_with_rates(a=(500_000, 0.5), b=(1500, 0.364), **others)
    assert rows.clf.disparity("group", against="a")["status"][1] == "fail"
    assert rows.clf.disparity("group")["status"][1] == "inconclusive"


@pytest.mark.parametrize(
    ("keys", "name"),
    [
        ([1, 2, None], "(missing)"),
        ([datetime.date(2020, 1, day) for day in (1, 2, 3)], "2020-01-03"),
        ([datetime.timedelta(days) for days in (1, 2, 3)], "3d"),
        ([b"a", b"b", b"\xff"], "ff"),
    ],
)
def test_the_other_group_is_named_whatever_its_keys(keys, name):
    rows = groups_with_rates(**EITHER_SIDE)
    key = pl.Series("key", keys).gather(rows["group"].rank("dense") - 1)
    table = rows.with_columns(key).clf.disparity(["group", "key"])
    assert table["other_group"][1] == f"c, {name}"


def test_every_display_says_why_a_group_failed(tmp_path):
    rows = groups_with_rates(**EITHER_SIDE).with_columns(y_true=pl.col("y_pred"))
    table = rows.clf.disparity("group")
    terminal = io.StringIO()
    print_result(table, terminal)
    assert any("41.5%" in line and "60.5%" in line for line in terminal.getvalue().splitlines())
    assert "too far from another" in clframe.plot.disparity(table).to_json()
    rows.clf.to_html(tmp_path / "page.html", groups="group")
    assert "far from each other" in (tmp_path / "page.html").read_text()
