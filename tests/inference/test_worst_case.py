"""A verdict on a frame with missing values holds however they are filled in."""

from itertools import product

import numpy as np
import polars as pl
import pytest

from clframe._metrics.registry import METRICS, lookup

ROLES = {"amount": "amount", "costs": {"fp": 1, "fn": 3, "tp": -0.5}}
# The number of scored rows is what it is, whatever the others would have been.
# These two are of the answers that were given, and claim nothing of those that were not.
OF_TWO = [
    m.name for m in METRICS if not m.multiclass_only and m.name not in ("total_scored", "coverage")
]
OF_MANY = [
    "accuracy",
    "balanced_accuracy",
    "recall",
    "precision",
    "f1",
    "mcc",
    "kappa",
    "specificity",
]
OF_CLASS_SCORES = ["roc_auc", "average_precision", "log_loss", "brier", "top_2_accuracy"]
OUTCOMES = [0.02, 0.98]


def two_classes(random, size):
    y = random.random(size) < random.uniform(0.2, 0.6)
    y[:2] = True, False

    def score():
        return (1 / (1 + np.exp(1 - 2.5 * y - random.normal(size=size)))).round(2).clip(0.01, 0.99)

    columns = {"y_true": y * 1, "y_score": score(), "new": score()}
    return pl.DataFrame(
        columns | {"amount": random.integers(1, 9, size), "w": random.choice([0.5, 1, 3], size)}
    )


def with_nulls(frame, missing_cells):
    """Return the frame with a null in each of `missing_cells`, which are (row, column) pairs."""
    row = pl.int_range(pl.len())
    hidden = {
        name: [at for at, column in missing_cells if column == name] for _, name in missing_cells
    }
    return frame.with_columns(pl.when(~row.is_in(at)).then(name) for name, at in hidden.items())


def completions(frame, missing_cells, values):
    """Every way to fill the missing cells, each as a slice `way`."""
    for way, filled in enumerate(product(*(values[name] for _, name in missing_cells))):
        completed = frame.clone()
        for (at, name), value in zip(missing_cells, filled, strict=True):
            completed[int(at), name] = value
        yield completed.with_columns(way=way)


def draw_missing_cells(random, size, columns):
    rows = random.choice(np.arange(2, size), 4, replace=False)
    missing_cells = [(int(at), str(random.choice(columns))) for at in rows]
    return sorted({*missing_cells, (missing_cells[0][0], str(random.choice(columns)))})


def assert_no_false_pass(model, every, metrics, **options):
    """A bound just beyond the worst completion must not pass. Says how many just short of it do."""
    passes = 0
    for side, edge, sign in (("at_least", "min", 1), ("at_most", "max", -1)):
        worst = {name: getattr(every[name], edge)() for name in metrics}
        worst = {name: value for name, value in worst.items() if value is not None}

        def statuses(nudge, worst=worst, side=side):
            bounds = {name: value + nudge for name, value in worst.items()}
            bounds = {
                n: b for n, b in bounds.items() if lookup(n).range[0] <= b <= lookup(n).range[1]
            }
            return dict(model.check(**{side: bounds}, **options)["metric", "status"].rows())

        assert [name for name, status in statuses(sign * 1e-6).items() if status == "pass"] == []
        passes += sum(status == "pass" for status in statuses(-sign * 1e-6).values())
    return passes


@pytest.mark.parametrize("seed", range(24))
def test_no_labelling_breaks_a_bound_that_passes(seed):
    random = np.random.default_rng(seed)
    frame = two_classes(random, 400)
    roles = ROLES | ({"sample_weight": "w"} if seed % 3 == 0 else {})
    roles |= {"costs": {"fp": 1, "fn": "amount"}} if seed % 4 == 0 else {}
    missing_cells = draw_missing_cells(
        random, 400, ["y_true", "y_score"] if seed % 2 else ["y_true"]
    )
    every = pl.concat(completions(frame, missing_cells, {"y_true": [0, 1], "y_score": OUTCOMES}))
    every = every.clf(**roles).report(by="way", metrics=OF_TWO)
    # The bounds of count metrics are those that some labelling reaches.
    assert assert_no_false_pass(with_nulls(frame, missing_cells).clf(**roles), every, OF_TWO) >= 25


@pytest.mark.parametrize("average", ["macro", "weighted", "micro"])
@pytest.mark.parametrize("seed", range(12))
def test_nor_a_bound_on_an_average(seed, average):
    random = np.random.default_rng(seed)
    labels = random.choice(3, 200, p=[0.6, 0.3, 0.1])
    odds = np.exp(random.normal(size=(200, 3)) + 2 * np.eye(3)[labels])
    frame = pl.DataFrame(odds / odds.sum(1, keepdims=True), ["a", "b", "c"])
    frame = frame.with_columns(y_true=labels, y_pred=odds.argmax(1))
    roles, metrics, columns, options = {}, OF_MANY, ["y_true", "y_pred"], {"average": average}
    if seed % 2:
        roles, columns = {"y_score": dict(enumerate("abc"))}, ["y_true"]
        metrics = OF_MANY + OF_CLASS_SCORES
        options = options | {"threshold": 0.4 if seed % 4 == 1 else None}
    missing_cells = draw_missing_cells(random, 200, columns)[:4]
    every = pl.concat(completions(frame, missing_cells, dict.fromkeys(columns, range(3))))
    every = every.clf(**roles).report(by="way", metrics=metrics, **options)
    model = with_nulls(frame, missing_cells).clf(**roles)
    assert_no_false_pass(model, every, metrics, **options)
    easy = {name: every[name].min() - 0.15 for name in metrics if lookup(name).better == "higher"}
    assert (model.check(at_least=easy, **options)["status"] == "pass").mean() > 0.5


@pytest.mark.parametrize("seed", range(30))
def test_no_labelling_reverses_a_verdict(seed):
    random = np.random.default_rng(seed)
    frame = two_classes(random, 120)
    roles = ROLES | ({"sample_weight": "w"} if seed % 3 == 0 else {})
    # So like the champion that a few rows can decide.
    frame = frame.with_columns(new=pl.when(pl.col("amount") < 3).then("new").otherwise("y_score"))
    missing_cells = draw_missing_cells(
        random, 120, ["y_true", "y_score", "new"] if seed % 2 else ["y_true"]
    )
    values = {"y_true": [0, 1], "y_score": OUTCOMES, "new": OUTCOMES}
    metrics = [name for name in OF_TWO if lookup(name).better]
    # At so low a level, nearly any difference is significant.
    options = {"metrics": metrics, "ci": 0.01, **roles}
    every = pl.concat(completions(frame, missing_cells, values)).clf.compare(
        "new", by="way", **options
    )
    comparison = with_nulls(frame, missing_cells).clf.compare("new", **options)
    decided = comparison.filter(pl.col("verdict").is_in(["better", "worse"]))
    both = decided.join(every, on="metric").drop_nulls("difference_right")
    assert (
        both.filter(pl.col("difference") * pl.col("difference_right") <= 0)["metric"].to_list()
        == []
    )


@pytest.mark.parametrize("seed", range(12))
def test_hiding_the_errors_wins_nothing(seed):
    random = np.random.default_rng(seed)
    frame, column = two_classes(random, 3000), ["y_true", "y_score"][seed % 2]
    is_wrong = (pl.col("y_score") >= 0.5) != (pl.col("y_true") == 1)
    is_hidden = is_wrong & pl.Series(random.random(3000) < [0.02, 0.2, 0.6][seed % 3])
    hidden = frame.with_columns(pl.when(~is_hidden).then(column))
    truth = frame.clf.report(metrics=OF_TWO, **ROLES)
    assert_no_false_pass(hidden.clf(**ROLES), truth, OF_TWO)

    returned = 0
    for name, other in (("recall", "precision"), ("precision", "recall"), ("mcc", "recall")):
        for floor in (0.5, 0.7, 0.85):
            row = hidden.clf.pick_threshold(maximize=other, at_least={name: floor}).row(
                0, named=True
            )
            if row["threshold"] is not None:
                returned += 1
                assert frame.clf.report(threshold=row["threshold"])[name].item() >= floor
    assert returned > 0

    options = {"y_score": "new", "metrics": ["recall", "precision", "mcc", "roc_auc", "brier"]}
    seen, whole = (rows.clf.compare("y_score", **options) for rows in (hidden, frame))
    is_decided = seen["verdict"].is_in(["better", "worse"])
    assert (seen["difference"] * whole["difference"]).filter(is_decided).gt(0).all()
