"""The method `calibration`, which sets predicted probabilities against the observed rates.

The rows of each slice (group of rows) are put in bins by their score. The observed rate of a bin is
its prevalence, so each bin is treated as a slice of its own and gets that metric and its interval.

The public function's `self` is the evaluation: evaluation.py attaches it to that class as a method.
"""

from collections.abc import Sequence
from functools import partial
from typing import Literal, Unpack, cast

import numpy as np
import polars as pl

from clframe._call.argument_types import Average, By, Classes, Length, Level
from clframe._call.assembly import assemble, nullable_floats
from clframe._call.call import as_probabilities
from clframe._call.start import FrameT, FrameWithRoles
from clframe._inference import intervals, notes
from clframe._metrics import values
from clframe._metrics.definitions.counts import PREVALENCE
from clframe._spec import options
from clframe._spec.columns import Columns
from clframe._spec.models import scoring_model
from clframe._spec.plan import Model
from clframe._spec.roles import Roles
from clframe._spec.schema import Schema
from clframe._spec.thresholds import bin_edges
from clframe._stats import unseen_rows
from clframe._stats.confusion import CONFUSION
from clframe._stats.counts import Counts
from clframe._stats.probabilities import QuantileBins, ScoreBins
from clframe._stats.summary import Summary
from clframe.errors import SchemaError

SCHEMA = Schema(
    "calibration",
    (
        "bin_low",
        "bin_high",
        "n",
        "n_positive",
        "predicted",
        "observed",
        "observed_low",
        "observed_high",
        "notes",
    ),
    identifying_columns=("bin_low", "predicted", "observed"),
)


def calibration(
    self: FrameWithRoles[FrameT],
    *,
    by: By = None,
    every: Length = None,
    period: Length = None,
    totals: bool = False,
    bins: int | Sequence[float] | Literal["logit"] = 10,
    strategy: Literal["uniform", "quantile"] = "uniform",
    ci: Level | None = None,
    average: Average = "binary",
    classes: Classes = None,
    **roles: Unpack[Roles],
) -> FrameT:
    """Of the rows given about this probability, how many were positive?

    Parameters
    ----------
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
    bins : int, list of floats or "logit"
        The number of bins, or their edges. "logit" gives bins that get narrower near 0 and 1, which
        suits rare events.
    strategy : {"uniform", "quantile"}
        Whether the bins have equal widths, or hold equal shares of each slice.
    ci : float, optional
        A confidence level, or True for 0.95. It adds `observed_low` and `observed_high`.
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
        `class_label`, as far as they apply. Then, for each bin that holds rows: `bin_low`,
        `bin_high`, `n`, `n_positive`, `predicted`, `observed` and the slice's `notes`.

    Raises
    ------
    SchemaError
        At the call, for a wrong argument, column or type.
    DataError
        When the query runs, for a wrong value.

    Examples
    --------
    >>> df = pl.DataFrame({"y_true": [1, 0, 0, 0], "y_score": [0.9, 0.7, 0.3, 0.1]})
    >>> df.clf.calibration(bins=2).drop("notes")
    shape: (2, 6)
    ┌─────────┬──────────┬─────┬────────────┬───────────┬──────────┐
    │ bin_low ┆ bin_high ┆ n   ┆ n_positive ┆ predicted ┆ observed │
    │ ---     ┆ ---      ┆ --- ┆ ---        ┆ ---       ┆ ---      │
    │ f64     ┆ f64      ┆ i64 ┆ i64        ┆ f64       ┆ f64      │
    ╞═════════╪══════════╪═════╪════════════╪═══════════╪══════════╡
    │ 0.0     ┆ 0.5      ┆ 2   ┆ 0          ┆ 0.2       ┆ 0.0      │
    │ 0.5     ┆ 1.0      ┆ 2   ┆ 1          ┆ 0.8       ┆ 0.5      │
    └─────────┴──────────┴─────┴────────────┴───────────┴──────────┘
    """
    call = self._start_call("calibration", roles, average=average, classes=classes)
    slicing = call.slicing(by, every, period, totals)
    # The user chooses no metrics here, so the spec holds only the confidence level.
    spec = call.metric_spec([], ci)
    models = call.models(_probability_model)
    score_bins = _read_bins(bins, strategy)

    request = call.request(slicing, models, spec, extra_statistics=[score_bins])
    tabulate = partial(_tabulate, score_bins=score_bins, alpha=spec.alpha)
    return cast(FrameT, call.run(request, tabulate))


def _probability_model(columns: Columns) -> Model:
    """Return the model of these columns, whose score must be a probability."""
    return as_probabilities(scoring_model(columns, "calibration"), "calibration")


def _read_bins(bins: object, strategy: object) -> ScoreBins | QuantileBins:
    """Return the statistic that puts the rows in the bins that the user asks for."""
    edges = bin_edges(bins)
    if options.choice(strategy, "strategy", ("uniform", "quantile")) == "uniform":
        return ScoreBins(edges)
    if not options.is_integer(bins):
        raise SchemaError("strategy='quantile' finds the edges. Pass a count, as in `bins=10`.")
    return QuantileBins(len(edges) - 1)


@np.errstate(all="ignore")
def _tabulate(
    summary: Summary, score_bins: ScoreBins | QuantileBins, alpha: float | None
) -> pl.DataFrame:
    """Return the result for the slices of one summary, with a row for each bin that holds rows.

    `alpha` is the probability allowed beyond each confidence bound, or None for no interval.
    """
    # `bin_table` has the edges, the row counts and the mean score of each bin.
    bin_table, slice_of_bin, bins_as_slices = score_bins.as_slices(summary)
    observed = values.as_floats(bins_as_slices, PREVALENCE)
    columns = bin_table.to_dict()
    columns["observed"] = nullable_floats(observed)

    if alpha is not None:
        bin_counts = bins_as_slices.get(CONFUSION)
        if summary.plan.weight:
            slice_counts = summary.get(CONFUSION).take(slice_of_bin)
            bin_counts = _with_row_weights_of_slice(bin_counts, slice_counts)
        low, high = intervals.interval_from_counts(bin_counts, PREVALENCE, observed, alpha, "auto")
        columns["observed_low"] = nullable_floats(low)
        columns["observed_high"] = nullable_floats(high)

    columns["notes"] = notes.bits_to_text(notes.bits_per_slice(summary)[slice_of_bin])
    return assemble(SCHEMA, summary.keys.result_columns(), slice_of_bin, (), **columns)


def _with_row_weights_of_slice(bin_counts: Counts, slice_counts: Counts) -> Counts:
    """Return the bins' counts with a better guess at the weight of a row that the sample lacks.

    An interval on weighted rows allows for one more row of each class. If the rows were sampled by
    class, the whole slice shows what that row would weigh, even in a bin that lacks the class.
    `slice_counts` has the counts of each bin's slice.
    """
    # The first axis of the weights is the cells tp, fp, fn and tn. Calibration has no threshold,
    # so nothing alerts: the positives are all in fn and the negatives in tn.
    is_occupied_cell = np.array([False, False, True, True])
    lightest = slice_counts.row_weights("lightest")[is_occupied_cell]
    heaviest = slice_counts.row_weights("heaviest")[is_occupied_cell]
    is_sampled_by_class = unseen_rows.weights_are_disjoint(lightest, heaviest)

    next_row_weight = np.where(
        is_sampled_by_class, slice_counts.row_weights("next"), bin_counts.row_weights("next")
    )
    next_row_weight = next_row_weight * is_occupied_cell[:, None]
    # No further allowance is made for the first row of an empty cell.
    return bin_counts.with_unseen_weights(next_row_weight, 0 * next_row_weight)
