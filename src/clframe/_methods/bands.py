"""The method `bands`, which gives the decile table: how the positives spread over the score.

A band is what lies between two neighbouring thresholds, so the rows are scanned as for a sweep.
That gives *records*: sums of the rows that share a slice (group of rows), a label and a `decision`,
which is the number of thresholds at which they alert. The decision therefore tells the band.

A threshold *opens* the band whose rows alert at it and at no stricter threshold. Inside this
module, bands are numbered from 0, starting with the one that alerts at every threshold. Unless a
docstring says otherwise, an array here has the shape (n_slices, n_bands), and is flattened to give
a column of the result.

The public function's `self` is the evaluation: evaluation.py attaches it to that class as a method.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple, TypeAlias, Unpack, cast

import numpy as np
import polars as pl

from clframe._call.argument_types import Average, By, Classes, Length, Level
from clframe._call.assembly import assemble, expand_slices, nullable_floats
from clframe._call.start import FrameT, FrameWithRoles
from clframe._inference import chance, intervals, notes
from clframe._metrics.definitions.counts import PREVALENCE
from clframe._metrics.metric import Interval
from clframe._spec import options, unstable
from clframe._spec.plan import Constraint, Grid, Model, OperatingPoint
from clframe._spec.roles import Roles
from clframe._spec.schema import Schema
from clframe._spec.types import Array
from clframe._stats.confusion import CONFUSION
from clframe._stats.populations import AMOUNTS
from clframe._stats.records import Records
from clframe._stats.request import ScanRequirements
from clframe._stats.summary import Summary
from clframe.errors import SchemaError

_MAX_BANDS = 1000

SCHEMA = Schema(
    "bands",
    (
        "band",
        "score_low",
        "score_high",
        "n",
        "n_positive",
        "n_unlabelled",
        "share",
        "prevalence",
        "prevalence_low",
        "prevalence_high",
        "lift",
        "cumulative_share",
        "cumulative_recall",
        "cumulative_precision",
        "cumulative_amount_recall",
        "ks",
        "notes",
    ),
    identifying_columns=("band", "share", "cumulative_recall"),
)

_BandNames: TypeAlias = dict[float | None, str]
"""The name of the band that each threshold opens. The key None is for the rows beyond the last."""


@dataclass(frozen=True)
class _ScoreRange(ScanRequirements):
    """Asks the scan to keep the lowest and the highest score in each record."""

    needs_score = True
    needs_score_range = True


class _BandTotals(NamedTuple):
    """The numbers of rows in each band, and their weights. `n` counts the labelled rows."""

    n: Array
    n_positive: Array
    n_unlabelled: Array
    labelled_weight: Array
    positive_weight: Array
    total_weight: Array


def bands(
    self: FrameWithRoles[FrameT],
    bands: int | Iterable[float] | Mapping[str, float | None] = 10,
    *,
    by: By = None,
    every: Length = None,
    period: Length = None,
    totals: bool = False,
    ci: Level | None = None,
    average: Average = "binary",
    classes: Classes = None,
    **roles: Unpack[Roles],
) -> FrameT:
    """How do the positives spread over the bands of the score? This is the decile table.

    Parameters
    ----------
    bands : int, list of floats or dict
        A number cuts the scored rows into that many equal shares, without splitting ties. A list
        gives the edges, in rising order. A dict gives each band's name and the threshold that opens
        it, with None for the rest.
    by : column or list of columns, optional
        The keys to slice by. Each combination that occurs is a slice.
    every : str or timedelta, optional
        Calendar windows, such as "day", "week", "month" or "6h". It needs the role `time`.
    period : str or timedelta, optional
        The length of a trailing window that ends with each step of `every`, such as "28d". It must
        be a whole number of those steps.
    totals : bool
        Whether to add rows for each key alone and for the whole frame. The column `grouped_by` then
        says which is which.
    ci : float, optional
        A confidence level. It adds `prevalence_low` and `prevalence_high`.
    average : {"binary", "per_class"}
        For more than two classes, "per_class" sets each class against the rest.
    classes : list, optional
        The classes to show or to average over, if not all.
    **roles
        What the columns mean, for this call alone: `y_true`, `y_score`, `time` and the others that
        `Evaluation` describes.

    Returns
    -------
    frame
        The slice's `grouped_by`, `model_column`, keys, `window_start`, `window_end` and
        `class_label`, as far as they apply. Each band has a row, starting with the one that alerts
        first. It has `band`, the range of its scores from `score_low` to `score_high`, `n`,
        `n_positive`, `n_unlabelled`, `share`, `prevalence`, `lift`, `cumulative_share`,
        `cumulative_recall`, `cumulative_precision`, `cumulative_amount_recall` if there is an
        `amount`, `ks` and `notes`.

    Raises
    ------
    SchemaError
        At the call, for a wrong argument, column or type.
    DataError
        When the query runs, for a wrong value.

    Examples
    --------
    >>> df = pl.DataFrame({"y_true": [1, 1, 0, 0], "y_score": [0.9, 0.4, 0.6, 0.1]})
    >>> df.clf.bands({"stop": 0.8, "review": 0.3, "pass": None}).select("band", "lift").rows()
    [('stop', 2.0), ('review', 1.0), ('pass', 0.0)]
    """
    call = self._start_call("bands", roles, average=average, classes=classes)
    slicing = call.slicing(by, every, period, totals)
    # The user chooses no metrics here, so the spec holds only the confidence level.
    spec = call.metric_spec([], ci)

    rule: Grid | OperatingPoint
    if options.is_integer(bands) and 2 <= bands <= _MAX_BANDS:
        rule = _equal_shares(int(bands), has_units="unit" in call.roles)
        names = None
    else:
        edges, names = _read_edges(bands)
        rule = Grid(edges)
    models = call.scoring_models(rule, "bands")

    extra_statistics: list[ScanRequirements] = [_ScoreRange()]
    if "amount" in call.roles:
        extra_statistics.append(AMOUNTS)
    request = call.request(slicing, models, spec, extra_statistics=extra_statistics)
    tabulate = partial(_tabulate, names=names, alpha=spec.alpha)
    return cast(FrameT, call.run(request, tabulate))


def _equal_shares(n_bands: int, *, has_units: bool) -> OperatingPoint:
    """Return the rule by which each slice finds the thresholds that cut it into equal bands."""
    # A unit is one case of several rows, such as a customer. Which of its rows counts depends on
    # the label, so with units the equal shares are of the labelled cases, and not of all scored.
    constraint = Constraint("labelled" if has_units else "scored")
    # Thresholds rise as the alert rate falls.
    alert_rates = tuple(k / n_bands for k in range(n_bands - 1, 0, -1))
    return OperatingPoint(constraint, alert_rates, is_swept=True)


def _read_edges(bands: object) -> tuple[tuple[float, ...], _BandNames | None]:
    """Return the rising edges in a list or a dict of bands, and the names if it is a dict.

    Anything else is refused, as is a dict in which two bands have the same threshold.
    """
    names = None
    edges: list[float] = []
    if isinstance(bands, Mapping):
        names = {
            None if threshold is None else _read_edge(threshold): str(name)
            for name, threshold in bands.items()
        }
        # Two bands with one threshold leave `edges` empty, which is refused below.
        if len(names) == len(bands):
            edges = sorted(threshold for threshold in names if threshold is not None)
    elif options.is_list(bands):
        edges = [_read_edge(edge) for edge in bands]

    are_rising = all(lower < upper for lower, upper in pairwise(edges))
    if not (0 < len(edges) < _MAX_BANDS and are_rising):
        raise SchemaError(
            f"bands={bands!r} must be a count from 2 to {_MAX_BANDS:,}, as in `bands=10`; rising "
            "edges, as in [0.05, 0.15]; or a dict from name to a threshold of its own, as in "
            "{'decline': 0.15, 'review': 0.05, 'approve': None}."
        )
    return tuple(edges), names


def _read_edge(edge: object) -> float:
    """Return one edge as a float, or refuse it if it is not a finite number."""
    return options.number(edge, "Each of bands=", finite=True)


@np.errstate(all="ignore")
def _tabulate(summary: Summary, names: _BandNames | None, alpha: float | None) -> pl.DataFrame:
    """Return the result for the slices of one summary, with a row for each band that is shown.

    `alpha` is the probability allowed beyond each confidence bound, or None for no interval.
    """
    slice_of_row, band_of_row = expand_slices(len(summary), _n_bands(summary))
    labelled = _add_up_rows(summary.records_with_decisions)
    unlabelled = _add_up_rows(summary.unlabelled_with_decisions)
    totals = _band_totals(summary, labelled, unlabelled)

    figures = _rates(totals)
    figures["score_low"], figures["score_high"] = _score_range(summary, labelled, unlabelled)
    if AMOUNTS in summary.request.statistics:
        positive_amount = np.where(labelled.positive, labelled.weighted_total("amount"), 0)
        amount_per_band = _sum_per_band(summary, labelled, positive_amount)
        figures["cumulative_amount_recall"] = _cumulative_share(amount_per_band)
    if alpha is not None:
        low, high = _prevalence_interval(
            summary, slice_of_row, figures["prevalence"].ravel(), alpha
        )
        figures["prevalence_low"] = low
        figures["prevalence_high"] = high

    has_rows = totals.n + totals.n_unlabelled > 0
    band, is_shown = _label_bands(summary.plan.model, names, has_rows, band_of_row)
    table = assemble(
        SCHEMA,
        summary.keys.result_columns(),
        slice_of_row,
        (),
        band=band,
        n=pl.Series(totals.n.ravel()),
        n_positive=pl.Series(totals.n_positive.ravel()),
        n_unlabelled=pl.Series(totals.n_unlabelled.ravel()),
        notes=_notes(summary, totals, slice_of_row),
        **{name: nullable_floats(figure.ravel()) for name, figure in figures.items()},
    )
    # A slice without scores keeps its first band, so that it has a row for its note.
    is_slice_empty = np.bincount(slice_of_row, is_shown)[slice_of_row] == 0
    return table.filter(is_shown | (is_slice_empty & (band_of_row == 0)))


def _add_up_rows(records: Records) -> Records:
    """Return the records as sums by slice, decision and label, with the range of their scores.

    Where each slice finds its own thresholds, the records are still single rows.
    """
    if not records.are_rows:
        return records
    n_rows = pl.len().cast(pl.Int64)
    weight = pl.col("weight") if records.is_weighted else pl.lit(1.0)
    sums = {
        "n": n_rows,
        "lowest_score": pl.min("score"),
        "highest_score": pl.max("score"),
        "weight": weight.sum() if records.is_weighted else n_rows,
    }
    if "amount" in records.frame:
        sums["total_amount"] = (pl.col("amount") * weight).sum()
    query = records.frame.lazy().group_by("slice", "decision", "actual").agg(**sums)
    return Records(unstable.collect_by_size(query, len(records)))


def _n_bands(summary: Summary) -> int:
    """Return the number of bands in each slice, counting those that will not be shown."""
    return summary.plan.model.n_thresholds + 1


def _result_row(summary: Summary, records: Records) -> Array:
    """Return the position of each record's band among the bands of all slices."""
    n_bands = _n_bands(summary)
    band = n_bands - 1 - records["decision"].astype(np.int64)
    return np.asarray(records.slice * n_bands + band)


def _sum_per_band(summary: Summary, records: Records, values: Array) -> Array:
    """Return the sum of `values`, which has one for each record, in each slice and band."""
    n_bands = _n_bands(summary)
    sums = np.bincount(_result_row(summary, records), values, len(summary) * n_bands)
    return sums.reshape(len(summary), n_bands)


def _band_totals(summary: Summary, labelled: Records, unlabelled: Records) -> _BandTotals:
    """Return the rows and the weights of these records, added up in each slice and band."""
    n = _sum_per_band(summary, labelled, labelled["n"])
    n_positive = _sum_per_band(summary, labelled, labelled["n"] * labelled.positive)
    n_unlabelled = _sum_per_band(summary, unlabelled, unlabelled["n"])
    labelled_weight = _sum_per_band(summary, labelled, labelled.weight)
    unlabelled_weight = _sum_per_band(summary, unlabelled, np.nan_to_num(unlabelled.weight))
    return _BandTotals(
        n=n.astype(np.int64),
        n_positive=n_positive.astype(np.int64),
        n_unlabelled=n_unlabelled.astype(np.int64),
        labelled_weight=labelled_weight,
        positive_weight=_sum_per_band(summary, labelled, labelled.weight * labelled.positive),
        total_weight=labelled_weight + unlabelled_weight,
    )


def _rates(totals: _BandTotals) -> dict[str, Array]:
    """Return the shares and rates of each band, by column name. NaN is undefined.

    `share` and `cumulative_share` are of all scored rows. The others are of the labelled rows.
    """
    labelled, positives = totals.labelled_weight, totals.positive_weight
    prevalence = positives / labelled
    inverse_slice_prevalence = labelled.sum(1) / positives.sum(1)
    cumulative_recall = _cumulative_share(positives)
    cumulative_fpr = _cumulative_share(labelled - positives)
    return {
        "share": totals.total_weight / totals.total_weight.sum(1, keepdims=True),
        "prevalence": prevalence,
        "lift": prevalence * inverse_slice_prevalence[:, None],
        "cumulative_share": _cumulative_share(totals.total_weight),
        "cumulative_recall": cumulative_recall,
        "cumulative_precision": positives.cumsum(1) / labelled.cumsum(1),
        # This is the Kolmogorov-Smirnov distance between the classes at the band's far edge.
        "ks": np.abs(cumulative_recall - cumulative_fpr),
    }


def _cumulative_share(values: Array) -> Array:
    """Return the share of each slice's total that lies in each band and those before it."""
    return np.asarray(values.cumsum(1) / values.sum(1, keepdims=True))


def _score_range(summary: Summary, labelled: Records, unlabelled: Records) -> tuple[Array, Array]:
    """Return the lowest and the highest score in each band as flat arrays, NaN if it is empty."""
    lowest, highest = np.full((2, len(summary) * _n_bands(summary)), np.nan)
    for records in (labelled, unlabelled):
        if len(records):
            rows = _result_row(summary, records)
            np.fmin.at(lowest, rows, records["lowest_score"])
            np.fmax.at(highest, rows, records["highest_score"])

    model = summary.plan.model
    if model.low_scores_alert:
        # The scan has negated such scores, so their order reverses when they are negated back.
        return model.negate_if_low_alerts(highest), model.negate_if_low_alerts(lowest)
    return lowest, highest


def _prevalence_interval(
    summary: Summary, slice_of_row: Array, prevalence: Array, alpha: float
) -> Interval:
    """Return the confidence interval of each band's prevalence, as flat arrays.

    Each band is treated as a slice of its own in which no row alerts. So it gets the interval of
    any other prevalence, which allows for weights and clusters.
    """

    def with_band_as_slice(records: Records) -> Records:
        """Return the records with their band's position as their slice, and with no alert."""
        band = pl.Series(_result_row(summary, records), dtype=pl.UInt32)
        return records.with_columns(slice=band, decision=pl.lit(0))

    # The scan keeps single rows only if something needs them, as an interval with clusters does.
    rows = None if summary.kept_rows is None else with_band_as_slice(summary.rows)
    sums = with_band_as_slice(summary.records_with_decisions).as_sums()
    bands_as_slices = summary.with_decided_records(summary.slices[slice_of_row], sums, rows)
    counts = bands_as_slices.get(CONFUSION)
    return intervals.interval_from_counts(counts, PREVALENCE, prevalence, alpha, "auto")


def _label_bands(
    model: Model, names: _BandNames | None, has_rows: Array, band_of_row: Array
) -> tuple[pl.Series, Array]:
    """Return the `band` column, and a flat array that says whether each band is shown.

    A band with rows is always shown. Whether an empty one is depends on how bands were asked for.
    """
    if names is not None:
        # A band that the user has named is shown even if it is empty.
        assert isinstance(model.rule, Grid)
        # The rule's thresholds are negated if low scores alert, and `names` has the user's own.
        # They are reversed because the first band is that of the strictest threshold.
        openers = [model.negate_if_low_alerts(edge) for edge in reversed(model.rule.thresholds)]
        band_names = [names.get(opener) for opener in (*openers, None)]
        column = pl.Series(band_names, dtype=pl.String).gather(band_of_row)
        return column, has_rows.ravel() | column.is_not_null().to_numpy()

    if model.operating_point:
        # Ties leave some equal shares empty. Those are dropped, and the rest are numbered from 1.
        return pl.Series(has_rows.cumsum(1).ravel()), has_rows.ravel()

    # An edge at the end of a scale has no scores beyond it, so an empty outer band is dropped.
    is_inner = (band_of_row > 0) & (band_of_row < model.n_thresholds)
    return pl.Series(band_of_row + 1), has_rows.ravel() | is_inner


def _notes(summary: Summary, totals: _BandTotals, slice_of_row: Array) -> pl.Series:
    """Return the `notes` column: those of each band's slice, and whether it has too few labels."""
    is_reversed = chance.is_reversed_over_sweep(summary)
    slice_bits = notes.bits_per_slice(summary) | notes.bits_where(worse_than_chance=is_reversed)
    unlabelled_weight = totals.total_weight - totals.labelled_weight
    has_too_few_labels = notes.are_labels_scarce(unlabelled_weight, totals.labelled_weight)
    band_bits = notes.bits_where(unlabelled=has_too_few_labels.ravel())
    return notes.bits_to_text(slice_bits[slice_of_row] | band_bits)
