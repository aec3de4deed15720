"""`calibration`: of the rows given about this probability, how many were positive?"""

from collections.abc import Sequence
from typing import Literal, Unpack, cast

import numpy as np
import polars as pl

from clframe._call.argument_types import (
    Average,
    By,
    Classes,
    Length,
)
from clframe._call.assembly import assemble, nullable_floats
from clframe._call.call import as_probabilities
from clframe._call.start import FrameT, FrameWithRoles
from clframe._inference import intervals, notes
from clframe._metrics import values
from clframe._metrics.definitions.counts import PREVALENCE
from clframe._spec import options
from clframe._spec.models import scoring_model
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
        *("bin_low", "bin_high", "n", "n_positive", "predicted"),
        *("observed", "observed_low", "observed_high", "notes"),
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
    ci: float | None = None,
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
        Calendar windows, such as "1d", "1w" or "1mo". It needs the role `time`.
    period : str or timedelta, optional
        Makes each window a trailing one of this length, such as "28d": a whole number of `every`.
    totals : bool
        Add pooled rows for each key alone and for the whole, named in `grouped_by`.
    bins : int, list of floats or "logit"
        How many bins, their edges, or half-decades of the odds, which suit rare events.
    strategy : {"uniform", "quantile"}
        Bins of equal width, or of equal size in each slice.
    ci : float, optional
        A confidence level, such as 0.95. It adds `observed_low` and `observed_high`.
    average : {"binary", "per_class", "macro", "weighted", "micro"}
        For more than two classes: a row for each class against the rest, or one for all of them.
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
    slicing, spec = call.slicing(by, every, period, totals), call.metric_spec([], ci)
    models = call.models(
        lambda own: as_probabilities(scoring_model(own, "calibration"), "calibration")
    )
    score_bins: ScoreBins | QuantileBins = ScoreBins(edges := bin_edges(bins))
    if options.choice(strategy, "strategy", ("uniform", "quantile")) == "quantile":
        if not options.is_integer(bins):
            raise SchemaError("strategy='quantile' finds the edges. Pass a count, as in `bins=10`.")
        score_bins = QuantileBins(len(edges) - 1)
    request = call.request(slicing, models, spec, extra_statistics=[score_bins])
    return cast(FrameT, call.run(request, lambda summary: _table(summary, score_bins, spec.alpha)))


@np.errstate(all="ignore")
def _table(
    summary: Summary, score_bins: ScoreBins | QuantileBins, alpha: float | None
) -> pl.DataFrame:
    # The proportion observed in a bin is the prevalence of that bin, taken as a slice.
    bins, at, as_slices = score_bins.as_slices(summary)
    observed = values.as_floats(as_slices, PREVALENCE)
    columns = bins.to_dict() | {"observed": nullable_floats(observed)}
    if alpha is not None:
        counts = as_slices.get(CONFUSION)
        if summary.plan.weight:
            counts = _knowing_the_slice(counts, summary.get(CONFUSION).take(at))
        low, high = intervals.interval_from_counts(counts, PREVALENCE, observed, alpha, "auto")
        columns |= {"observed_low": nullable_floats(low), "observed_high": nullable_floats(high)}
    columns["notes"] = notes.bits_to_text(notes.bits_per_slice(summary)[at])
    return assemble(SCHEMA, summary.keys.result_columns(), at, (), **columns)


def _knowing_the_slice(bins: Counts, slices: Counts) -> Counts:
    """If sampling went by class, the whole slice shows what a bin's absent class would weigh."""
    by_class = unseen_rows.weights_are_disjoint(
        slices.row_weights("lightest")[2:], slices.row_weights("heaviest")[2:]
    )
    # No row alerts here, so only the silent cells can hold any.
    is_silent = np.arange(4)[:, None] >= 2
    one_more = np.where(by_class, slices.row_weights("next"), bins.row_weights("next")) * is_silent
    return bins.with_unseen_weights(one_more, 0 * one_more)
