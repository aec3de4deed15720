"""Scales on which a window's value is about normal, with a variance that is known."""

from dataclasses import dataclass

import numpy as np

from clframe._spec.types import Array

DEFAULT_DEVIATION = 0.125
"""The deviation between windows where a reference cannot tell: of a logit, or of a logarithm."""


@dataclass(frozen=True)
class Linear:
    """The metric's own scale, for one that is neither a proportion nor a total of counts."""

    variance: Array
    range: tuple[float, float]
    rows: Array

    def forward(self, values: Array) -> Array:
        return values

    back = forward

    def default_variance(self, centre: Array) -> Array:
        """Return the default between-window variance. Without a range, one row sets the scale."""
        low, high = self.range
        if low == -np.inf:
            return np.asarray(DEFAULT_DEVIATION**2 * self.variance * self.rows)
        room = 1 if high == np.inf else (high - centre) / (high - low)
        return np.asarray((DEFAULT_DEVIATION * (centre - low) * room) ** 2)

    def least_tail(self, value: Array, expected: Array) -> Array:
        return np.zeros(len(value))


@dataclass(frozen=True)
class Arcsine:
    """Anscombe's transformation, on which a proportion's variance depends only on its rows."""

    size: Array

    @property
    def variance(self) -> Array:
        return np.asarray(1 / (4 * self.size + 2))

    def forward(self, values: Array) -> Array:
        return np.asarray(np.arcsin(np.sqrt((values * self.size + 3 / 8) / (self.size + 3 / 4))))

    def back(self, angles: Array) -> Array:
        return np.asarray(
            (np.sin(np.clip(angles, 0, np.pi / 2)) ** 2 * (self.size + 3 / 4) - 3 / 8) / self.size
        )

    def default_variance(self, centre: Array) -> Array:
        return np.asarray(DEFAULT_DEVIATION**2 * centre * (1 - centre) / 4)

    def least_tail(self, value: Array, expected: Array) -> Array:
        """Return the binomial's mid-p, as the transformation overstates a count near zero."""
        is_low = value < expected
        count, chance = (np.where(is_low, share, 1 - share) for share in (value, expected))
        tails = (binomial_up_to(count * self.size - less, self.size, chance) for less in (0, 1))
        return np.asarray(sum(tails) / 2)


@dataclass(frozen=True)
class Root:
    """Anscombe's square root, for a total that is given for a unit of time."""

    step: Array
    """What one row adds to it."""
    more_variance: Array

    @property
    def variance(self) -> Array:
        return np.asarray(self.step / 4 + self.more_variance)

    def forward(self, values: Array) -> Array:
        return np.asarray(np.sqrt(values + 3 / 8 * self.step))

    def back(self, roots: Array) -> Array:
        return np.asarray(np.maximum(roots, 0) ** 2 - 3 / 8 * self.step)

    def default_variance(self, centre: Array) -> Array:
        return np.asarray(DEFAULT_DEVIATION**2 * centre / 4)

    def least_tail(self, value: Array, expected: Array) -> Array:
        from scipy.special import gammaincc

        count, mean = value / self.step, expected / self.step
        tail = (gammaincc(count + 1, mean) + np.where(count > 0, gammaincc(count, mean), 0)) / 2
        return np.where(value < expected, tail, 0)


def binomial_up_to(count: Array, size: Array, chance: Array) -> Array:
    """Return the binomial distribution function, for sizes that need not be whole."""
    from scipy.special import betainc

    tail = betainc(size - count, count + 1, 1 - chance)
    return np.where(count <= -1 + 1e-9, 0, np.where(count >= size, 1, tail))
