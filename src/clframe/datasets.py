"""Synthetic data for examples, tests and benchmarks."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from clframe._spec.options import is_integer
from clframe._spec.types import Array
from clframe.errors import SchemaError

__all__ = ["make_alerts"]

_COUNTRY_SHARES = {"US": 0.3, "GB": 0.2, "DE": 0.2, "BR": 0.18, "JP": 0.11, "NZ": 0.01}
_CHANNEL_SHARES = {"web": 0.5, "app": 0.35, "store": 0.15}
_PREVALENCE = 0.02
_PAYMENTS_PER_CUSTOMER = 5
_START = datetime(2025, 1, 1, tzinfo=UTC)
_DURATION_SECONDS = 90 * 86_400

# A model's signal is standard normal for a good payment, and this much higher for a fraud.
_SEPARATION = 2.6
_WEAK_SLICE_SEPARATION = 0.8
_CHALLENGER_SEPARATION = 2.8


def make_alerts(
    rows: int = 100_000, seed: int = 0, *, label_delay: timedelta | None = None
) -> pl.DataFrame:
    """Return synthetic card payments, about 2% of them fraud, scored by two models.

    `y_score` is a calibrated probability, except that it barely sees fraud where `country` is "BR"
    and `channel` is "app". `challenger` is a little better everywhere, and has no such weak slice.

    Parameters
    ----------
    rows : int
        The number of payments.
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
        If an argument is negative or of another type.

    Examples
    --------
    >>> make_alerts(1000, seed=1).shape
    (1000, 8)
    """
    _check_arguments(rows, seed, label_delay)
    # The order of the random draws decides which rows a seed gives, so it must not change.
    rng = np.random.default_rng(seed)
    n_customers = max(rows // _PAYMENTS_PER_CUSTOMER, 1)
    customer = rng.integers(n_customers, size=rows)
    country = _draw_categories(rng, _COUNTRY_SHARES, n_customers).gather(customer)
    channel = _draw_categories(rng, _CHANNEL_SHARES, rows)
    is_fraud = _draw_fraud(rng, customer, n_customers)

    noise = _draw_noise(rng, customer, n_customers)
    # This has unit variance too, and a correlation of 0.8 with the first model's noise.
    challenger_noise = 0.8 * noise + 0.6 * _draw_noise(rng, customer, n_customers)
    in_weak_slice = ((country == "BR") & (channel == "app")).to_numpy()
    signal = noise + is_fraud * np.where(in_weak_slice, _WEAK_SLICE_SEPARATION, _SEPARATION)
    challenger_signal = challenger_noise + is_fraud * _CHALLENGER_SEPARATION

    seconds = np.sort(rng.integers(_DURATION_SECONDS, size=rows))
    microseconds = (int(_START.timestamp()) + seconds) * 10**6
    payments = pl.DataFrame(
        {
            "time": pl.Series(microseconds).cast(pl.Datetime("us", "UTC")),
            "customer": customer,
            "country": country,
            "channel": channel,
            "amount": rng.lognormal(3.5 + 0.8 * is_fraud, 1).round(2),
            "y_true": is_fraud.astype(np.int8),
            "y_score": _fraud_probability(signal, _SEPARATION),
            "challenger": _fraud_probability(challenger_signal, _CHALLENGER_SEPARATION),
        }
    )
    if label_delay is None:
        return payments

    # Cubing a uniform number puts most reports of fraud early in the delay.
    share_of_delay = np.where(is_fraud, rng.random(rows) ** 3, 1)
    label_arrival = seconds + label_delay.total_seconds() * share_of_delay
    has_label = pl.Series(label_arrival < _DURATION_SECONDS)
    return payments.with_columns(y_true=pl.when(has_label).then("y_true"))


def _check_arguments(rows: int, seed: int, label_delay: timedelta | None) -> None:
    """Refuse arguments of `make_alerts` that are negative or of the wrong type."""
    if not (is_integer(rows) and is_integer(seed)) or min(rows, seed) < 0:
        raise SchemaError(
            f"rows and seed must be whole numbers, zero or more, as in make_alerts(100_000, 0); "
            f"got {rows!r} and {seed!r}."
        )
    is_duration = isinstance(label_delay, timedelta) and label_delay.days >= 0
    if label_delay is not None and not is_duration:
        raise SchemaError(
            f"label_delay={label_delay!r} must be a length of time, as in "
            "`label_delay=timedelta(days=30)`."
        )


def _draw_categories(rng: np.random.Generator, shares: dict[str, float], size: int) -> pl.Series:
    """Return `size` names, drawn with the probabilities that `shares` gives them."""
    positions = rng.choice(len(shares), size, p=list(shares.values()))
    return pl.Series(list(shares)).gather(positions)


def _draw_fraud(rng: np.random.Generator, customer: Array, n_customers: int) -> Array:
    """Return whether each payment is a fraud. Customers differ in their risk, whose mean is 1."""
    uniform = rng.random(len(customer))
    relative_risk = rng.gamma(2, 0.5, n_customers)
    return np.asarray(uniform < _PREVALENCE * relative_risk[customer])


def _draw_noise(rng: np.random.Generator, customer: Array, n_customers: int) -> Array:
    """Return standard normal noise for each payment, part of which a customer's payments share."""
    # The squares of the two factors add up to 1.
    return 0.4 * rng.normal(size=n_customers)[customer] + 0.9165 * rng.normal(size=len(customer))


def _fraud_probability(signal: Array, separation: float) -> Array:
    """Return the probability of fraud given each signal, by Bayes' rule.

    The signal is taken to be normal with unit variance, with a mean of 0 for a good payment and of
    `separation` for a fraud.
    """
    prior_log_odds = np.log(_PREVALENCE / (1 - _PREVALENCE))
    log_odds = separation * (signal - separation / 2) + prior_log_odds
    return np.asarray(1 / (1 + np.exp(-log_odds)))
