"""If each class scores as it did in the reference, whatever the base rate is now.

It is Rogan and Gladen's correction, of the mean of a figure for each score bin in place of the
share of alerts: black-box shift estimation. Arrays of bins have the slices first.
"""

from dataclasses import dataclass

import numpy as np

from clframe._methods.estimate.completion import SLACK, Completion, is_out_of_reach, refutes
from clframe._methods.estimate.expected_labels import Binned
from clframe._metrics.uncertainty import proportions
from clframe._spec.types import Array

_MERGED = 4
"""So many of the calibration's bins make one here."""


@dataclass(frozen=True)
class _Rows:
    weights: Array
    row_weight: Array
    """What an independent row weighs, in each slice."""

    @property
    def total(self) -> Array:
        return np.asarray(self.weights.sum(1))

    @property
    def shares(self) -> Array:
        return np.asarray(self.weights / self.total[:, None])

    @property
    def size(self) -> Array:
        return np.asarray(self.total / self.row_weight)

    @property
    def by_side(self) -> Array:
        return np.asarray(
            self.weights.reshape(len(self.weights), 2, self.weights.shape[1] // 2).sum(2).T
        )

    @property
    def alert_rate(self) -> Array:
        return np.asarray(self.by_side[1] / self.total)

    def mean(self, figure: Array) -> Array:
        return np.asarray((self.shares * figure).sum(1))

    def variance(self, figure: Array) -> Array:
        """One more row at either end keeps a flawless record from being sure."""
        return np.asarray(
            self.mean(figure**2) - self.mean(figure) ** 2 + np.ptp(figure, 1) ** 2 / self.size
        )


class ErrorRates:
    def __init__(self, binned: Binned, *, could_be_random: Array) -> None:
        def rows(of: Array, weights: Array) -> _Rows:
            size, count = weights.shape[1], weights.shape[2]
            merged = weights.reshape(2, size, -(-count // _MERGED), min(count, _MERGED)).sum(-1)
            typical = np.nan_to_num(of[1].sum((0, 2)) / of[0].sum((0, 2)), nan=1)
            return _Rows(np.hstack(list(merged)), typical * binned.design_effect)

        reference, labelled, others = binned.whole_reference, binned.labelled, binned.unlabelled
        self._classes = rows(reference, reference[2]), rows(reference, reference[0] - reference[2])
        seen = rows(labelled, labelled[2]), rows(labelled, labelled[0] - labelled[2])
        everyone = rows(both := labelled[:2] + others, both[0])
        # Labels that come by class leave the assumption true of the other rows alone. Labels that
        # come by score do not, and then their positives are taken from those of all rows.
        differs = refutes(np.add(*map(_difference, seen, self._classes)), 2)
        alone, of_all = self._fit(rows(others, others[0])), self._fit(everyone)
        rest = np.array([of_all[0] - seen[0].by_side, *of_all[1:]])
        self._found = np.where(differs, rest, alone)
        self._found[:, :, binned.is_short.any(0)] = np.nan
        variance = (self._found[1:] ** 2).sum(0) + (SLACK * of_all[0]) ** 2
        self.is_refuted = (
            (differs & could_be_random)
            | is_out_of_reach(self._found[0], variance, others[0].sum(-1))
            | self._misfits(everyone, of_all[0].sum(0) / everyone.total)
        ) & ~binned.is_short.any(0)

    def estimate(self, of: Completion, alpha: float) -> Array:
        (positives, *errors), z = self._found, proportions.critical_value(alpha)

        def within(wanted: Array) -> Array:
            """Positives that one side has no room for are on the other."""
            kept = np.clip(wanted, 0, of.rows)
            spilt = np.maximum(wanted - of.rows, 0)[::-1]
            return np.where(of.rows > 0, np.minimum(kept + spilt, of.rows), 0)

        positives = within(positives)
        ends = [
            (within(positives - z * e), within(positives + z * e)) for e in np.nan_to_num(errors)
        ]
        return of.with_limits(positives, ends)

    def _fit(self, rows: _Rows) -> Array:
        """The positives on each side, and then three independent errors of theirs."""
        positives, negatives = self._classes
        has_many = ((positives.weights + negatives.weights) > 0).sum(1, keepdims=True) > 2
        rate = np.full(len(rows.total), 0.2)
        for _ in range(2):
            guess = np.clip(np.nan_to_num(rate), 1e-3, 1 - 1e-3)[:, None]
            # A reference row's own figure is worked out without it, or it would flatter the split.
            figure, of_positives, of_negatives = (
                self._chance(guess, has_many * a, has_many * b) for a, b in ((0, 0), (1, 0), (0, 1))
            )
            apart = positives.mean(of_positives) - negatives.mean(of_negatives)
            excess = rows.mean(figure) - negatives.mean(of_negatives)
            rate = excess / np.where(apart > 0, apart, np.nan)
        recall, total = positives.alert_rate, rows.total
        alerts = np.arange(figure.shape[1]) >= figure.shape[1] // 2
        # The variance grows with the rate, so it is taken a standard error nearer to a half.
        within, error = np.clip(rate, 0, 1), 0 * rate
        for _ in range(2):
            at = np.clip(0.5, within - error, within + error)
            scales = [
                s / rows.size + s**2 / own.size for own, s in ((positives, at), (negatives, 1 - at))
            ]
            first, second = (
                np.sqrt(own.variance(figure) * scale) / apart
                for own, scale in zip(self._classes, scales, strict=True)
            )
            error = np.hypot(first, second)
        # Positives that happen to score high also happen to alert.
        slope = (
            positives.mean(figure * alerts) - positives.mean(figure) * recall
        ) / positives.variance(figure)
        rest = recall * (1 - recall) + 1 / positives.size - slope**2 * positives.variance(figure)
        split = np.outer([-1, 1], np.sqrt(np.maximum(rest, 0) * scales[0]))
        both, moved = (np.array([1 - share, share]) for share in (recall, recall - slope * apart))
        return np.asarray(total * np.array([rate * both, first * moved, second * both, split]))

    def _chance(self, rate: Array, *less: Array) -> Array:
        """That a row in each bin is positive, with so many rows of each class left out."""
        positives, negatives = (
            (np.maximum(own.shares * own.size[:, None] - rows, 0) + 0.1) / own.size[:, None]
            for own, rows in zip(self._classes, less, strict=True)
        )
        return np.asarray(rate * positives / (rate * positives + (1 - rate) * negatives))

    def _misfits(self, rows: _Rows, rate: Array) -> Array:
        """Whether no mixture of the two classes gives these scores."""
        parts = list(
            zip(self._classes, (np.clip(rate, 0, 1), 1 - np.clip(rate, 0, 1)), strict=True)
        )
        expected = np.sum([own.shares * share[:, None] for own, share in parts], axis=0)
        variance = np.maximum(expected, rows.shares) / rows.size[:, None] + (SLACK * expected) ** 2
        for own, share in parts:
            variance += (own.shares + 1 / own.size[:, None]) * (share**2 / own.size)[:, None]
        bins = (expected + rows.shares > 0).sum(1)
        return refutes(((rows.shares - expected) ** 2 / variance).sum(1), bins - 2)


def _difference(labelled: _Rows, reference: _Rows) -> Array:
    """The chi-square of one class alerting as often as it did."""
    sizes = labelled.size, reference.size
    rate = (labelled.alert_rate * sizes[0] + reference.alert_rate * sizes[1]) / sum(sizes)
    variance = rate * (1 - rate) * (1 / sizes[0] + 1 / sizes[1]) + (SLACK * rate * (1 - rate)) ** 2
    gap = np.abs(labelled.alert_rate - reference.alert_rate) - 0.5 / sizes[0]
    return np.asarray(np.nan_to_num(np.maximum(gap, 0) ** 2 / variance))
