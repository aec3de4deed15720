"""Sums of rows by score bin, and the labels to expect if scores mean what they did before.

The *reference* is the set of labelled rows to learn from. A slice is one group of rows in one time
window, and a *series* is all the windows of that group. Each series is calibrated on its own
reference rows, by isotonic regression over the score bins.

A *side* of the threshold is 0 for the predicted negatives and 1 for the alerts.
"""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from clframe._inference.notes import are_labels_scarce
from clframe._spec.types import Array
from clframe._stats.confusion import CONFUSION
from clframe._stats.missing_rows import missing_weight
from clframe._stats.records import Records
from clframe._stats.request import ReferenceBins
from clframe._stats.summary import Statistic, Summary

# Shares of the positives count as much as shares of the negatives, so that rare ones get fine bins.
_BINS = ReferenceBins(40, by_label=True)

# These index the first axis of the arrays in `BinnedSums`.
WEIGHT = 0
SQUARED_WEIGHT = 1
POSITIVES = 2


@dataclass(frozen=True)
class BinnedSums:
    """Sums of rows, with shape `(n_sums, 2, n_slices, n_bins)`, in which the 2 is the side.

    The sums are `WEIGHT`, `SQUARED_WEIGHT` and, for labelled rows, `POSITIVES`. A model without
    scores has a single bin.
    """

    reference: Array
    """The labelled reference rows of the slice itself."""
    series_reference: Array
    """The labelled reference rows of all windows of a series. It has series in place of slices."""
    series: Array
    """For each slice, the position of its series in `series_reference`."""
    labelled: Array
    """The labelled rows outside the reference."""
    unlabelled: Array
    """The unlabelled rows outside the reference."""
    design_effect: Array
    """For each slice, the factor by which clusters inflate a variance."""
    is_reference_unusable: Array
    """For each side and slice, whether all its reference was left out for having too few labels."""
    reference_lacks_labels: Array
    """The same, or whether the labels that its reference lacks could double its positives."""

    def take(self, slices: Array) -> "BinnedSums":
        """Return the sums of the slices at these positions. The series stay as they are."""
        return BinnedSums(
            reference=self.reference[:, :, slices],
            series_reference=self.series_reference,
            series=self.series[slices],
            labelled=self.labelled[:, :, slices],
            unlabelled=self.unlabelled[:, :, slices],
            design_effect=self.design_effect[slices],
            is_reference_unusable=self.is_reference_unusable[:, slices],
            reference_lacks_labels=self.reference_lacks_labels[:, slices],
        )


@dataclass(frozen=True)
class Forecast:
    """The positives to expect among some rows. Each array has shape `(2, n_slices)`, by side."""

    weight: Array
    """The weight of the rows whose labels are forecast."""
    positives: Array
    variance: Array
    """The sampling variance of those rows' labels, plus that of the rows that calibrated them."""


@dataclass(frozen=True)
class Forecasts:
    """The forecasts for three kinds of row."""

    unlabelled: Forecast
    """For the unlabelled rows outside the reference."""
    labelled: Forecast
    """For the labelled rows outside it, to see whether they are a fair sample."""
    held_out: Forecast
    """For the labelled reference rows, with each window calibrated on the other windows."""


@dataclass(frozen=True)
class BinnedLabels(Statistic[BinnedSums]):
    """The statistic that sums the rows inside and outside the reference by score bin."""

    memory_per_slice = 10

    @property
    def reference_bins(self) -> ReferenceBins:
        """The score bins that the scan must put each row in."""
        return _BINS

    @np.errstate(all="ignore")
    def compute(self, summary: Summary) -> BinnedSums:
        """Return the sums, without those parts of the reference that have too few labels."""
        inside = summary.select_rows(in_reference=True)
        outside = summary.select_rows(in_reference=False)
        _, series = np.unique(summary.keys.first_of_each_series(), return_inverse=True)

        reference = _sum_labelled_rows(inside)
        labelled = _sum_labelled_rows(outside)
        records = outside.unlabelled_with_decisions
        unlabelled = _sum_by_bin(outside, records, [records.weight, records.squared_weight])
        records = inside.unlabelled_with_decisions
        missing = _sum_by_bin(inside, records, [missing_weight(records)])[0].sum(axis=-1)

        # Which rows get a label may depend on the label, so a side that lacks many is not used.
        has_too_few_labels = are_labels_scarce(missing, reference[WEIGHT].sum(axis=-1))
        reference[:, has_too_few_labels] = 0
        missing[has_too_few_labels] = 0
        series_reference = _sum_over_series(reference, series, axis=2)

        # From here on, the arrays have shape (2, n_series).
        series_weight, _, series_positives = series_reference.sum(axis=-1)
        n_windows_left_out = _sum_over_series(has_too_few_labels, series, axis=1)
        is_unusable = (n_windows_left_out > 0) & (series_weight == 0)
        could_double_positives = _sum_over_series(missing, series, axis=1) > series_positives
        return BinnedSums(
            reference=reference,
            series_reference=series_reference,
            series=series,
            labelled=labelled,
            unlabelled=unlabelled,
            design_effect=positives_per_cluster(inside, series),
            is_reference_unusable=is_unusable[:, series],
            reference_lacks_labels=(is_unusable | could_double_positives)[:, series],
        )


def _sum_labelled_rows(summary: Summary) -> Array:
    """Return `WEIGHT`, `SQUARED_WEIGHT` and `POSITIVES` of a summary's labelled rows, by bin."""
    records = summary.records_with_decisions
    terms = [records.weight, records.squared_weight, records.weight * records.positive]
    return _sum_by_bin(summary, records, terms)


def _sum_by_bin(summary: Summary, records: Records, terms: list[Array]) -> Array:
    """Return the sums of each term over these records, as `(n_terms, 2, n_slices, n_bins)`."""
    has_scores = bool(summary.plan.model.score)
    n_slices = len(summary)
    n_bins = _BINS.count if has_scores else 1
    # The scan numbers the bins in steps of two, to leave room for scores that equal an edge.
    bins = records["reference_bin"] // 2 if has_scores else 0
    is_alert = records["decision"] > 0
    positions = (is_alert * n_slices + records.slice) * n_bins + bins
    shape = (2, n_slices, n_bins)
    sums = np.zeros((len(terms), prod(shape)))
    for total, term in zip(sums, terms, strict=True):
        np.add.at(total, positions, np.nan_to_num(term).astype(float))
    return sums.reshape(len(terms), *shape)


def _sum_over_series(sums: Array, series: Array, axis: int) -> Array:
    """Return the sums of each series, in place of those of the slices that are on this axis."""
    by_slice = np.moveaxis(sums, axis, 0)
    totals = np.zeros((series.max(initial=-1) + 1, *by_slice.shape[1:]))
    # Most windows have no reference rows, and so nothing to add.
    adds = np.flatnonzero(by_slice.any(axis=tuple(range(1, sums.ndim))))
    np.add.at(totals, series[adds], by_slice[adds].astype(float))
    return np.moveaxis(totals, 0, axis)


class _Fits(NamedTuple):
    """Calibrations, each on one side of some training rows, in arrays of `(n_fits, n_bins)`."""

    rate: Array
    """The share of positives to expect. It is NaN for a fit without training rows."""
    label_variance: Array
    n_training_rows: Array


@np.errstate(all="ignore")
def forecast_by_calibration(binned: BinnedSums) -> Forecasts:
    """Return the positives to expect if each score bin keeps its rate from the reference."""
    n_sums, _, n_series, n_bins = binned.series_reference.shape
    fits = _fit(binned.series_reference.reshape(n_sums, 2 * n_series, n_bins))
    fit_of_side = np.array([binned.series, n_series + binned.series])
    return Forecasts(
        unlabelled=_forecast(binned.unlabelled, fits, fit_of_side, binned.design_effect),
        labelled=_forecast(binned.labelled, fits, fit_of_side, binned.design_effect),
        held_out=_forecast_held_out(binned),
    )


def _forecast_held_out(binned: BinnedSums) -> Forecast:
    """Return the forecast for each window's reference rows, calibrated on the other windows."""
    # Each side of a window needs a fit of its own, but only if it has rows to forecast.
    has_rows = binned.reference[WEIGHT].any(axis=-1)
    sides, slices = np.nonzero(has_rows)
    all_windows = binned.series_reference[:, sides, binned.series[slices]]
    other_windows = all_windows - binned.reference[:, sides, slices]
    # Where a window is all of its series' reference, only rounding error remains.
    other_windows = np.where(other_windows > 1e-9 * all_windows, other_windows, 0)
    fit_of_side = np.cumsum(has_rows).reshape(has_rows.shape) - 1
    return _forecast(binned.reference, _fit(other_windows), fit_of_side, binned.design_effect)


def _fit(training: Array) -> _Fits:
    """Return the calibrations on sums of labelled rows, of shape `(3, n_fits, n_bins)`."""
    weight, squared_weight, positives = training
    rate = _isotonic_rates(positives, weight)
    # One more positive and one more negative on each side keep a flawless record from being sure.
    side_weight = weight.sum(axis=-1, keepdims=True)
    one_row_share = squared_weight.sum(axis=-1, keepdims=True) / side_weight**2
    # A bin without training rows knows no more than one row would.
    n_training_rows = np.fmax(weight**2 / squared_weight, 1)
    return _Fits(rate, rate * (1 - rate) + one_row_share, n_training_rows)


def _forecast(target: Array, fits: _Fits, fit_of_side: Array, design_effect: Array) -> Forecast:
    """Return the forecast for the `target` rows, which are an array of `BinnedSums`.

    `fit_of_side` has, for each side of each slice that has rows, its position in `fits`.
    """
    # Where slices are many, nearly all bins are empty. Only the others are worked on.
    sides, slices, bins = np.nonzero(target[WEIGHT] > 0)
    weight, squared_weight = target[:POSITIVES, sides, slices, bins]
    fit_of_bin = fit_of_side[sides, slices]
    rate, label_variance, n_training_rows = (figure[fit_of_bin, bins] for figure in fits)
    variance = label_variance * (squared_weight + weight**2 / n_training_rows)

    def sum_by_side(term: Array) -> Array:
        sums = np.zeros(fit_of_side.shape)
        np.add.at(sums, (sides, slices), term)
        return sums

    return Forecast(
        sum_by_side(weight), sum_by_side(weight * rate), sum_by_side(variance) * design_effect
    )


def _isotonic_rates(positives: Array, weight: Array) -> Array:
    """Return rates of positives that never fall along the last axis, by isotonic regression.

    An empty bin takes the rate of the nearest bin below it that has rows, or else of the nearest
    above. If all bins are empty, the rates are NaN.
    """
    from scipy.optimize import isotonic_regression

    has_rows = weight > 0
    rate = np.full(weight.shape, np.nan)
    # All sides and slices are fitted in one call. Rates lie in 0..1, so adding 2 more to each
    # run of bins keeps it from being pooled with the run before.
    run_numbers, _ = np.nonzero(has_rows.reshape(-1, has_rows.shape[-1]))
    offset = 2.0 * run_numbers
    if has_rows.any():
        share = (weight / weight.sum(axis=-1, keepdims=True))[has_rows]
        fit = isotonic_regression(offset + positives[has_rows] / weight[has_rows], weights=share)
        # Taking the offset off again would leave rounding error where a rate is exactly 0, and so
        # give a value to a recall that has none. Each block of pooled bins is summed afresh.
        starts = fit.blocks[:-1]
        block_positives = np.add.reduceat(positives[has_rows], starts)
        block_rates = block_positives / np.add.reduceat(weight[has_rows], starts)
        rate[has_rows] = np.clip(block_rates, 0, 1).repeat(np.diff(fit.blocks))
    from_below = np.fmax.accumulate(rate, axis=-1)
    lowest_rate = np.fmin.reduce(rate, axis=-1, keepdims=True)
    return np.where(np.isnan(from_below), lowest_rate, from_below)


def positives_per_cluster(summary: Summary, series: Array) -> Array:
    """Return for each slice how many positives a typical positive's cluster has in one window.

    That is at least 1, and serves as the design effect. It is pooled over the slices that have the
    same number in `series`.
    """
    counts = summary.get(CONFUSION)
    products = counts.cluster_products
    if products is None:
        return np.ones(len(series))
    # The cells are tp, fp, fn and tn, so every second one holds positives.
    cluster_squares = products[::2, ::2].sum(axis=(0, 1))
    row_squares = counts.squared_weights[::2].sum(axis=0)
    ratio = np.bincount(series, cluster_squares) / np.bincount(series, row_squares)
    return np.fmax(ratio, 1)[series]
