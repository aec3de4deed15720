"""`check` does not pass on what it did not look at. All data here is synthetic."""

from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

import clframe


def statuses(table):
    return table["status"].to_list()


def passes(table):
    return set(table["status"]) == {"pass"}


# Abstentions


def test_abstentions_in_one_class_stop_the_gate(anywhere):
    answers = ["unsafe"] * 20 + ["?"] * 80 + ["safe"] * 1900
    rows = {"y_true": ["unsafe"] * 100 + ["safe"] * 1900, "y_pred": answers}
    judge = anywhere(rows, pos_label="unsafe", abstain="?")
    table = judge.check(at_least={"recall": 0.8, "coverage": 0.95})
    assert statuses(table) == ["inconclusive", "pass"]
    assert passes(judge.check(at_least={"recall": 0.8, "coverage": 0.2}))


def test_abstentions_without_a_label_could_be_of_the_rare_class():
    labels = [1] * 20 + [0] * 1900
    rows = pl.DataFrame({"y_true": labels + [None] * 80, "y_pred": labels + [-1] * 80})
    floors = {"recall": 0.8, "coverage": 0.95}
    assert not passes(rows.clf(abstain=-1).check(at_least=floors))
    assert passes(rows.clf(abstain=-1).check(at_least=floors, allow_unlabelled=True))


@pytest.mark.parametrize("average", ["binary", "per_class", "macro"])
def test_another_requirement_never_opens_a_gate(average):
    """The exception is a floor on coverage that holds in every class. Each run is one gate."""
    random, runs, size = np.random.default_rng(0), 300, 200
    shares = [0.85, 0.15] if average == "binary" else [0.8, 0.15, 0.05]
    run = np.arange(runs).repeat(size)
    label = random.choice(len(shares), runs * size, p=shares)
    is_wrong = random.random(len(run)) < random.uniform(0, 0.15, runs)[run]
    abstention_rate = random.choice([0, 0.03, 0.1, 0.5], (runs, len(shares)))
    abstains = random.random(len(run)) < abstention_rate[run, label]
    answer = np.where(abstains, -1, (label + is_wrong) % len(shares))
    rows = pl.DataFrame({"run": run, "y_true": label, "y_pred": answer})
    rows = rows.with_columns(weight=random.uniform(1, 2, len(run)))
    answered = (pl.col("weight") * (pl.col("y_pred") >= 0)).sum() / pl.sum("weight")
    by_class = rows.group_by("run", "y_true").agg(coverage=answered)
    least_coverage = by_class.group_by("run").agg(pl.min("coverage")).sort("run")["coverage"]
    judge = rows.clf(abstain=-1, sample_weight="weight")

    def gates(floors, confidence):
        table = judge.check(by="run", at_least=floors, average=average, confidence=confidence)
        is_open = (pl.col("status") == "pass").all()
        return table.group_by("run").agg(is_open).sort("run")["status"]

    n_opened = 0
    names = ["recall", "precision", "f1", "mcc", "accuracy", "specificity"]
    for _ in range(15):
        first, second, third = (str(name) for name in random.choice(names, 3, replace=False))
        floors = {first: random.uniform(0.5, 0.9), second: random.uniform(0.1, 0.6)}
        if average == "per_class":
            floors = {name: {0: floor} for name, floor in floors.items()}
        confidence = random.choice([None, 0.9])
        stopped = ~gates(floors, confidence)
        # A floor on a count adds rows for empty windows, but an average of it has no interval.
        for name in (third,) if confidence else (third, "total_scored"):
            assert not (stopped & gates(floors | {name: random.random()}, confidence)).any()
        coverage = random.uniform(0.6, 0.95)
        opened = stopped & gates(floors | {"coverage": coverage}, confidence)
        assert (least_coverage.filter(opened) >= coverage).all()
        n_opened += opened.sum()
    assert n_opened > 0


# Policies and operating points

ROWS = pl.DataFrame(
    {
        "country": ["DE"] * 4 + ["US"] * 4,
        "y_true": [1, 1, 0, 0] * 2,
        "y_score": [0.009, 0.008, 0.002, 0.001, 0.9, 0.8, 0.2, 0.1],
        "fold": [0, 1] * 4,
        "day": date(2025, 1, 1),
    }
)
POLICY = pl.DataFrame({"country": ["DE", "FR", "US"], "threshold": [0.005, 0.5, 0.5]})
RECALL = {"at_least": {"recall": 0.9}}


@pytest.mark.parametrize(
    "options",
    [{}, {"totals": True}, {"every": "1d", "time": "day"}, {"fold": "fold"}, {"confidence": 0.6}],
)
def test_a_segment_that_only_the_policy_has(anywhere, options):
    table = anywhere(ROWS).check(by="country", threshold=POLICY, **RECALL, **options)
    absent = table.filter(status="no_evidence")
    assert absent.select("country", "metric", "bound", "value", "n", "notes").rows() == [
        ("FR", "recall", 0.9, None, 0, "no_data")
    ]


def test_absent_segments_need_the_keys_of_the_policy_in_by():
    assert passes(ROWS.clf.check(threshold=POLICY, **RECALL))
    assert passes(ROWS.clf.check(by="fold", threshold=POLICY, **RECALL))
    table = ROWS.clf.check(by=["fold", "country"], threshold=POLICY, **RECALL)
    assert table.filter(status="no_evidence").select("fold", "country").rows() == [(None, "FR")]


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(["DE", "FR", "US"])])
def test_absent_segments_keep_the_type_of_their_key(anywhere, dtype):
    model = anywhere(ROWS.cast({"country": dtype}))
    table = model.check(by="country", threshold=POLICY, **RECALL)
    # pandas' categories are then only those of the rows, and so cannot hold the absent key.
    is_unknown = isinstance(model.frame, pd.DataFrame) and dtype == pl.Categorical
    assert table["country"].to_list() == ["DE", "US", None if is_unknown else "FR"]
    assert statuses(table) == ["pass", "pass", "no_evidence"]


def test_absent_segments_of_several_models_and_of_a_saved_sweep():
    models = ROWS.with_columns(twin="y_score").clf(y_score=["y_score", "twin"])
    for source in (models, models.sweep([0.005, 0.5], by="country").clf):
        table = source.check(by="country", threshold=POLICY, **RECALL)
        absent = table.filter(status="no_evidence").select("model_column", "country")
        assert absent.rows() == [("y_score", "FR"), ("twin", "FR")]


def test_an_operating_point_shows_each_threshold(anywhere):
    table = anywhere(ROWS).check(by="country", at={"recall": 1}, at_least={"precision": 1, "f1": 1})
    assert table.columns[-1] == "threshold"
    assert table["threshold"].to_list() == [0.008, 0.008, 0.8, 0.8]
    lower = anywhere(ROWS.with_columns(-pl.col("y_score")), direction="lower")
    assert lower.check(by="country", at={"recall": 1}, **RECALL)["threshold"][0] == -0.008
    assert "threshold" not in ROWS.clf.check(**RECALL)


# Amounts


def payments(caught, missed):
    predictions = [1] * len(caught) + [0] * len(missed)
    return pl.DataFrame({"y_true": 1, "y_pred": predictions, "amount": caught + missed})


def test_the_interval_allows_for_a_miss_as_large_as_the_largest_amount(anywhere):
    rows = payments([1.0] * 950 + [40.0], [1.0] * 10)
    table = anywhere(rows, amount="amount").report(metrics="amount_recall", ci=0.9)
    assert table["amount_recall_low"].item() < 990 / 1040


def test_a_few_large_amounts_withhold_a_pass(anywhere):
    floor = {"at_least": {"amount_recall": 0.2}}
    model = anywhere(payments([1.0] * 290 + [100.0], [1.0] * 10), amount="amount")
    table = model.check(**floor, confidence=0.95)
    assert statuses(table) == ["inconclusive"]
    assert "few_large_amounts" in table["notes"].item()
    # Without `confidence` the verdict is about these rows, and like amounts have no long tail.
    assert passes(model.check(**floor))
    assert passes(
        anywhere(payments([5.0] * 10, [4.0]), amount="amount").check(**floor, confidence=0.95)
    )


# ECE


@pytest.mark.parametrize(
    ("positives", "status"), [(52, "pass"), (60, "inconclusive"), (65, "fail")]
)
def test_ece_fails_only_beyond_chance(anywhere, positives, status):
    # The number of positives among 100 rows that score 0.5 has a standard deviation of 5.
    rows = {"y_true": [1] * positives + [0] * (100 - positives), "y_score": [0.5] * 100}
    assert statuses(anywhere(rows).check(at_most={"ece": 0.05})) == [status]
    notes = pl.DataFrame(rows).clf.check(at_most={"ece": 0.05})["notes"].item()
    assert (notes == "within_chance") == (status == "inconclusive")


@pytest.mark.parametrize("roles", [{}, {"cluster": "case"}, {"fold": "fold"}])
@pytest.mark.parametrize(
    ("metric", "average"),
    [("ece", "macro"), ("ece", "micro"), ("ece", "per_class"), ("top_label_ece", "macro")],
)
def test_ece_of_calibrated_classes_seldom_fails(metric, average, roles):
    random, size = np.random.default_rng(0), 20_000
    scores = random.dirichlet([1, 1, 1], size)
    label = (random.random((size, 1)) > scores.cumsum(axis=1)).sum(axis=1)
    case = np.arange(size)
    rows = pl.DataFrame(scores, ["a", "b", "c"]).with_columns(
        y_true=np.array(["a", "b", "c"])[label], case=case, run=case // 200, fold=case % 2
    )
    model = rows.clf(y_score={name: name for name in "abc"}, **roles)
    table = model.check(by="run", at_most={metric: 0.01}, average=average)
    assert (table["status"] == "fail").mean() <= 0.05


# Saved sweeps


@pytest.mark.parametrize(
    ("metric", "exact"),
    [("roc_auc", roc_auc_score), ("average_precision", average_precision_score)],
)
def test_a_saved_sweep_must_pass_in_the_worst_order(clf, metric, exact):
    random = np.random.default_rng(0)
    label = random.random(4000) < 0.3
    bins = np.clip(np.round(random.normal(40 + 20 * label, 15)), 0, 99)
    # In each bin the negatives score higher, and no two rows are tied.
    score = (bins + 0.1 + 0.4 * ~label + 0.3 * random.random(4000)) / 100
    sweep = pl.DataFrame({"y_true": label, "y_score": score}).clf.sweep(101)
    saved = clf(sweep)
    truth = exact(label, score)

    table = saved.check(at_least={metric: truth + 1e-6})
    assert table["value"].item() > table["bound"].item()
    assert table.select("status", "notes").row(0) == ("inconclusive", "coarse_grid")
    assert passes(saved.check(at_least={metric: truth - 0.001}))
    assert passes(saved.check(at_least={metric: truth - 0.05}, confidence=0.95))
    assert not passes(saved.check(at_most={metric: table["value"].item() + 1e-6}))
    with pytest.raises(clframe.CheckFailed, match="finer grid"):
        clframe.assert_passed(table)


def test_the_worst_order_of_saved_classes():
    random = np.random.default_rng(0)
    scores = random.dirichlet([1, 1, 1], 3000)
    label = (random.random((3000, 1)) > scores.cumsum(axis=1)).sum(axis=1)
    rows = pl.DataFrame(scores, ["a", "b", "c"]).with_columns(y_true=np.array(list("abc"))[label])
    saved = rows.clf(y_score={name: name for name in "abc"}).sweep(201, average="per_class").clf
    value = saved.report(metrics="roc_auc", average="macro")["roc_auc"].item()
    assert not passes(saved.check(at_least={"roc_auc": value - 1e-4}, average="macro"))
    assert passes(saved.check(at_least={"roc_auc": value - 0.01}, average="macro"))
