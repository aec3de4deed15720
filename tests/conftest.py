from pathlib import Path

import pandas as pd
import polars as pl
import pytest

import clframe

PUBLIC_DATA = Path(__file__).parents[2] / "shared" / "data"


class Runner:
    """Calls an evaluation on one kind of frame, and gives each result back as polars."""

    def __init__(self, kind, data, roles):
        self.kind = kind
        frame = pl.DataFrame(data)
        self.frame = {"polars": frame.clone, "lazy": frame.lazy, "pandas": frame.to_pandas}[kind]()
        self.evaluation = self.frame.clf(**roles)

    def __getattr__(self, method):
        def call(*args, **kwargs):
            result = getattr(self.evaluation, method)(*args, **kwargs)
            assert type(result) is type(self.frame)
            if isinstance(result, pd.DataFrame):
                assert isinstance(result.index, pd.RangeIndex)
                return pl.from_pandas(result)
            return result.lazy().collect()

        return call


@pytest.fixture(params=["polars", "lazy", "pandas"])
def clf(request):
    """`clf(data, **roles).report(...)` on each kind of frame."""
    return lambda data, **roles: Runner(request.param, data, roles)


@pytest.fixture(scope="session")
def public_data():
    if not PUBLIC_DATA.is_dir():
        pytest.skip("the public data sets are not in shared/data beside the checkout")
    return PUBLIC_DATA


@pytest.fixture(scope="session")
def alerts():
    return clframe.datasets.make_alerts(20_000, seed=3)
