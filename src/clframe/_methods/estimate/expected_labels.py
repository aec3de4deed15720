"""How many of the unlabelled rows are positive, if scores mean what they meant in the reference.

Each slice is calibrated on its own labelled reference rows, by isotonic regression over score bins.
Arrays have the silent rows and then the alerts along their first axis.
"""

from dataclasses import dataclass
from math import prod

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


@dataclass(frozen=True)
class Forecast:
    rows: Array
    """The weight of the rows whose labels are forecast."""
    positives: Array
    variance: Array
    """From those rows' own luck, and from that of the rows that calibrated them."""


@dataclass(frozen=True)
class Forecasts:
    unlabelled: Forecast
    """For the unlabelled rows outside the reference."""
    labelled: Forecast
    """For the labelled rows outside it, to see whether they are a fair sample."""
    held_out: Forecast
    """For the labelled reference rows, each window calibrated on the others."""


@dataclass(frozen=True)
class Binned:
    """Weights by side of the threshold, slice and score bin. Each first axis is listed."""

    reference: Array
    """Of the slice's own labelled reference rows: weight, squared weight and positives."""
    whole_reference: Array
    """The same for all windows of the slice."""
    labelled: Array
    """The same for the other rows."""
    unlabelled: Array
    """Weight and squared weight."""
    design_effect: Array
    is_short: Array
    """For each side and slice: whether its reference was left out for a lack of labels."""
    lacks_labels: Array
    """That, or whether the labels that it lacks could double its positives."""


@dataclass(frozen=True)
class BinnedLabels(Statistic[Binned]):
    memory_per_slice = 10

    @property
    def reference_bins(self) -> ReferenceBins:
        return _BINS

    @np.errstate(all="ignore")
    def compute(self, summary: Summary) -> Binned:
        inside, outside = (
            summary.select_rows(in_reference=True),
            summary.select_rows(in_reference=False),
        )
        series = summary.keys.first_of_each_series()

        def binned(records: Records, *values: Array) -> Array:
            bins = records["reference_bin"] // 2 if summary.plan.model.score else 0
            shape = (2, len(summary), _BINS.count if summary.plan.model.score else 1)
            places = ((records["decision"] > 0) * shape[1] + records.slice) * shape[2] + bins
            summed = (np.bincount(places, np.nan_to_num(each), prod(shape)) for each in values)
            return np.array([each.reshape(shape) for each in summed], float)

        def of_series(own: Array) -> Array:
            whole = np.zeros_like(own)
            np.add.at(np.moveaxis(whole, 2, 0), series, np.moveaxis(own, 2, 0))
            return whole[:, :, series]

        own, labelled = (
            binned(rows, rows.weight, rows.squared_weight, rows.weight * rows.positive)
            for rows in (inside.records_with_decisions, outside.records_with_decisions)
        )
        # Which rows get a label may depend on the label, so a side that lacks many is not used.
        lacking = binned(
            inside.unlabelled_with_decisions, missing_weight(inside.unlabelled_with_decisions)
        )
        is_short = are_labels_scarce(lacking.sum(-1, keepdims=True), own[:1].sum(-1, keepdims=True))
        whole, rows = of_series(own := own * ~is_short), outside.unlabelled_with_decisions
        is_left_out = (of_series(is_short * 1.0)[0, ..., 0] > 0) & (whole[0].sum(-1) == 0)
        return Binned(
            own,
            whole,
            labelled,
            binned(rows, rows.weight, rows.squared_weight),
            cluster_size(inside, series),
            is_left_out,
            is_left_out | (of_series(lacking * ~is_short)[0].sum(-1) > whole[2].sum(-1)),
        )


@np.errstate(all="ignore")
def by_calibration(binned: Binned) -> Forecasts:
    own, whole, effect = binned.reference, binned.whole_reference, binned.design_effect
    others = np.where(whole - own > 1e-9 * whole, whole - own, 0)
    return Forecasts(
        _forecast(binned.unlabelled, whole, effect),
        _forecast(binned.labelled[:2], whole, effect),
        _forecast(own[:2], others, effect),
    )


def _forecast(wanted: Array, known: Array, design_effect: Array) -> Forecast:
    (rows, squares), (weight, squared_weight, positives) = wanted, known
    rate = _isotonic(positives, weight)
    # One more positive and one more negative on each side keep a flawless record from being sure.
    doubt = (
        rate * (1 - rate)
        + squared_weight.sum(-1, keepdims=True) / weight.sum(-1, keepdims=True) ** 2
    )
    # A bin without labelled rows knows no more than one row would.
    size = np.fmax(weight**2 / squared_weight, 1)
    expected, variance = (
        np.where(rows > 0, each, 0).sum(-1)
        for each in (rows * rate, doubt * (squares + rows**2 / size))
    )
    return Forecast(rows.sum(-1), expected, variance * design_effect)


def _isotonic(positives: Array, weight: Array) -> Array:
    """Rates that rise along the last axis. An empty bin takes a neighbour's, if any."""
    from scipy.optimize import isotonic_regression

    holds, rate = weight > 0, np.full(weight.shape, np.nan)
    # Offsets keep the slices apart in one call.
    offset = 2.0 * np.nonzero(holds.reshape(-1, holds.shape[-1]))[0]
    if holds.any():
        share = (weight / weight.sum(-1, keepdims=True))[holds]
        fit = isotonic_regression(offset + positives[holds] / weight[holds], weights=share)
        rate[holds] = np.clip(fit.x - offset, 0, 1)
    from_below = np.fmax.accumulate(rate, axis=-1)
    return np.where(np.isnan(from_below), np.fmin.reduce(rate, axis=-1, keepdims=True), from_below)


def cluster_size(reference: Summary, series: Array) -> Array:
    """How many positives a typical positive's cluster holds, within a window of the slice."""
    counts = reference.get(CONFUSION)
    if (products := counts.cluster_products) is None:
        return np.ones(len(series))
    together, apart = products[::2, ::2].sum((0, 1)), counts.squared_weights[::2].sum(0)
    return np.fmax(np.bincount(series, together) / np.bincount(series, apart), 1)[series]
