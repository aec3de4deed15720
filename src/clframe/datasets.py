"""Synthetic data for examples, tests and benchmarks."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from clframe._spec.options import is_integer
from clframe._spec.types import Array
from clframe.errors import SchemaError

__all__ = ["make_alerts"]

_COUNTRIES = {"US": 0.3, "GB": 0.2, "DE": 0.2, "BR": 0.18, "JP": 0.11, "NZ": 0.01}
_CHANNELS = {"web": 0.5, "app": 0.35, "store": 0.15}
_PREVALENCE = 0.02
_DAYS = 90


def make_alerts(
    rows: int = 100_000, seed: int = 0, *, label_delay: timedelta | None = None
) -> pl.DataFrame:
    """Synthetic card payments, about 2% of them fraud, scored by two models.

    `y_score` is a calibrated probability, except that it barely sees fraud where `country` is "BR"
    and `channel` is "app". `challenger` is a little better everywhere, and has no such weak slice.

    Parameters
    ----------
    rows : int
        How many payments.
    seed : int
        The same seed gives the same rows.
    label_delay : timedelta, optional
        Show the rows as they would stand at the end of the 90 days. A fraud is reported within
        this time of the payment, mostly early, and a payment is known to be good only once all
        of it has passed. Until then `y_true` is null.

    Returns
    -------
    polars.DataFrame
        `time` (the first 90 days of 2025, in UTC), `customer` (about five payments each),
        `country`, `channel`, `amount`, `y_true`, `y_score` and `challenger`.

    Raises
    ------
    SchemaError
        For an argument that is negative or of another type.

    Examples
    --------
    >>> make_alerts(1000, seed=1).shape
    (1000, 8)
    """
    if not (is_integer(rows) and is_integer(seed)) or min(rows, seed) < 0:
        raise SchemaError(
            f"rows and seed must be whole numbers, zero or more, as in make_alerts(100_000, 0); "
            f"got {rows!r} and {seed!r}."
        )
    if label_delay is not None and not (
        isinstance(label_delay, timedelta) and label_delay.days >= 0
    ):
        raise SchemaError(
            f"label_delay={label_delay!r} must be a length of time, as in "
            "`label_delay=timedelta(days=30)`."
        )
    random = np.random.default_rng(seed)
    customers = max(rows // 5, 1)
    customer = random.integers(customers, size=rows)

    def draw(shares: dict[str, float], size: int) -> pl.Series:
        return pl.Series(list(shares)).gather(
            random.choice(len(shares), size, p=[*shares.values()])
        )

    def partly_per_customer() -> Array:
        return 0.4 * random.normal(size=customers)[customer] + 0.9165 * random.normal(size=rows)

    country, channel = draw(_COUNTRIES, customers).gather(customer), draw(_CHANNELS, rows)
    fraud = random.random(rows) < _PREVALENCE * random.gamma(2, 0.5, customers)[customer]
    weak = ((country == "BR") & (channel == "app")).to_numpy()
    noise = partly_per_customer()
    second_noise = 0.8 * noise + 0.6 * partly_per_customer()
    seconds = np.sort(random.integers(_DAYS * 86_400, size=rows))
    start = int(datetime(2025, 1, 1, tzinfo=UTC).timestamp())
    frame = pl.DataFrame(
        {
            "time": pl.Series((start + seconds) * 10**6).cast(pl.Datetime("us", "UTC")),
            "customer": customer,
            "country": country,
            "channel": channel,
            "amount": random.lognormal(3.5 + 0.8 * fraud, 1).round(2),
            "y_true": fraud.astype(np.int8),
            "y_score": _probability(noise + fraud * np.where(weak, 0.8, 2.6), 2.6),
            "challenger": _probability(second_noise + fraud * 2.8, 2.8),
        }
    )
    if label_delay is None:
        return frame
    wait = label_delay.total_seconds() * np.where(fraud, random.random(rows) ** 3, 1)
    return frame.with_columns(
        y_true=pl.when(pl.Series(seconds + wait < _DAYS * 86_400)).then("y_true")
    )


def _probability(signal: Array, separation: float) -> Array:
    """The chance of fraud, if its signal is normal and this far above that of other payments."""
    log_odds = separation * (signal - separation / 2) + np.log(_PREVALENCE / (1 - _PREVALENCE))
    return np.asarray(1 / (1 + np.exp(-log_odds)))
