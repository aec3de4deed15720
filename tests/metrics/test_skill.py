import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn import metrics as sk

NAMES = ["d2_brier", "d2_log_loss"]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_d2_is_scikit_learns(anywhere, n_classes, weighted):
    rng = np.random.default_rng(n_classes)
    scores = rng.dirichlet(np.arange(1, n_classes + 1), 300)
    labels = (scores.cumsum(axis=1) < rng.random((300, 1))).sum(axis=1)
    weights = rng.random(300) if weighted else np.ones(300)
    columns = {f"p{k}": scores[:, k] for k in range(n_classes)}
    roles = {"y_score": "p1" if n_classes == 2 else dict(enumerate(columns))}
    rows = anywhere({"y_true": labels, "w": weights, **columns}, sample_weight="w", **roles)
    report = rows.report(metrics=NAMES, ci=True)
    for name in NAMES:
        expected = getattr(sk, f"{name}_score")(labels, scores, sample_weight=weights)
        assert report[name].item() == pytest.approx(expected)


def test_d2_is_undefined_with_one_class():
    rows = pl.DataFrame({"y_true": 0, "y_score": [0.1, 0.2]})
    assert rows.clf.report(metrics=NAMES).select(NAMES).row(0) == (None, None)


@pytest.mark.parametrize(("n", "intercept"), [(100, 0), (1000, -4.5), (3000, -4.5)])
@pytest.mark.parametrize("overconfidence", [1, 2])
def test_the_interval_of_d2_holds_the_truth(n, intercept, overconfidence):
    rng = np.random.default_rng(0)
    runs = 600
    signal = 1.5 * rng.normal(size=runs * n)
    rows = pl.DataFrame(
        {
            "run": np.repeat(np.arange(runs), n),
            "y_true": rng.random(runs * n) < expit(intercept + signal),
            "y_score": expit(intercept + overconfidence * signal),
        }
    )
    truth = rows.clf.report(metrics=NAMES)
    report = rows.clf.report("run", metrics=NAMES, ci=True)
    for name in NAMES:
        holds = (report[f"{name}_low"] <= truth[name]) & (truth[name] <= report[f"{name}_high"])
        assert holds.mean() > 0.92
