"""`calibration`: of the rows given about this probability, how many were positive?"""

import numpy as np
import polars as pl

from clframe._call.assembly import assemble, floats
from clframe._call.call import Call, as_probabilities
from clframe._call.metric_spec import MetricArguments
from clframe._inference import intervals, notes
from clframe._metrics import values
from clframe._metrics.definitions.counts import PREVALENCE
from clframe._spec import options
from clframe._spec.models import scored
from clframe._spec.schema import Schema
from clframe._spec.slices import SlicingArguments
from clframe._spec.thresholds import bin_edges
from clframe._spec.types import Table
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
    known_by=("bin_low", "predicted", "observed"),
)


def calibration(
    call: Call, slices: SlicingArguments, bins: object, strategy: object, ci: object
) -> Table:
    """`Evaluation.calibration`, whose help ends with these sections.

    Parameters
    ----------
    bins : int, list of floats or "logit"
        How many bins, their edges, or half-decades of the odds, which suit rare events.
    strategy : {"uniform", "quantile"}
        Bins of equal width, or of equal size in each slice.
    ci : float, optional
        A confidence level, such as 0.95. It adds `observed_low` and `observed_high`.

    Returns
    -------
    frame
        $keys
        Then, for each bin that holds rows: `bin_low`, `bin_high`, `n`, `n_positive`,
        `predicted`, `observed` and the slice's `notes`.

    $raises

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
    slicing, spec = call.slicing(slices), MetricArguments([], ci).resolve(call.metrics)
    models = call.models(lambda own: as_probabilities(scored(own, "calibration"), "calibration"))
    score_bins: ScoreBins | QuantileBins = ScoreBins(edges := bin_edges(bins))
    if options.choice(strategy, "strategy", ("uniform", "quantile")) == "quantile":
        if not options.is_count(bins):
            raise SchemaError("strategy='quantile' finds the edges. Pass a count, as in `bins=10`.")
        score_bins = QuantileBins(len(edges) - 1)
    request = call.request(slicing, models, spec, also=[score_bins])
    return call.run(request, lambda summary: _table(summary, score_bins, spec.alpha))


@np.errstate(all="ignore")
def _table(
    summary: Summary, score_bins: ScoreBins | QuantileBins, alpha: float | None
) -> pl.DataFrame:
    # The proportion observed in a bin is the prevalence of that bin, taken as a slice.
    bins, at, as_slices = score_bins.as_slices(summary)
    observed = values.as_floats(as_slices, PREVALENCE)
    columns = bins.to_dict() | {"observed": floats(observed)}
    if alpha is not None:
        counts = as_slices.of(CONFUSION)
        if summary.plan.weight:
            counts = _knowing_the_slice(counts, summary.of(CONFUSION).take(at))
        low, high = intervals.of_counts(counts, PREVALENCE, observed, alpha, "auto")
        columns |= {"observed_low": floats(low), "observed_high": floats(high)}
    columns["notes"] = notes.spelt(notes.of_slices(summary)[at])
    return assemble(SCHEMA, summary.keys.shown(), at, (), **columns)


def _knowing_the_slice(bins: Counts, slices: Counts) -> Counts:
    """If sampling went by class, the whole slice shows what a bin's absent class would weigh."""
    by_class = unseen_rows.are_apart(
        slices.row_weights("lightest")[2:], slices.row_weights("heaviest")[2:]
    )
    # No row alerts here, so only the silent cells can hold any.
    is_silent = np.arange(4)[:, None] >= 2
    one_more = np.where(by_class, slices.row_weights("next"), bins.row_weights("next")) * is_silent
    return bins.with_unseen(one_more, 0 * one_more)
