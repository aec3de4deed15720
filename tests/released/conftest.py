from functools import wraps

import pytest

import clframe


@pytest.fixture
def upgraded(monkeypatch):
    """Gives `monitor` the changelog's arguments, which keep its released rows, tests and gate."""
    monitor = clframe.Evaluation.monitor

    @wraps(monitor)
    def as_released(*args, **options):
        return monitor(*args, **{"totals": False, "margin": 0, "until": "last"} | options)

    monkeypatch.setattr(clframe.Evaluation, "monitor", as_released)
