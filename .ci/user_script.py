"""What a user's own code looks like. CI runs it and type-checks it against the built wheel."""

from typing import assert_type

import pandas as pd
import polars as pl

import clframe

alerts = clframe.datasets.make_alerts(10_000, seed=0)
model = clframe.evaluate(alerts, y_true="y_true", y_score=pl.col("y_score"), time="time")

assert_type(model.report(by=["country"], every="1w", metrics=["recall"], ci=0.95), pl.DataFrame)
assert_type(clframe.evaluate(alerts.lazy()).sweep([0.1, 0.5], totals=True), pl.LazyFrame)
assert_type(clframe.evaluate(alerts.to_pandas()).calibration(bins="logit"), pd.DataFrame)

policy = model(costs={"fp": 5, "fn": "amount"}).pick_threshold(by="channel", minimize="cost")
clframe.assert_passed(model.check(threshold=policy, at_least={"recall": 0.5}))
assert_type(clframe.evaluate({"y_true": [1], "y_score": [0.7]}).decide(), pl.DataFrame)
assert_type(clframe.evaluate(alerts.to_pandas()).compare("challenger"), pd.DataFrame)
assert_type(clframe.__version__, str)


def mistakes_that_a_type_checker_must_see() -> None:
    model.report(average="mean")  # type: ignore[arg-type]
    model.report(y_scor="p")  # type: ignore[call-arg]
