"""`calibration`: of the rows given about this probability, how many were positive?"""

import numpy as np
import polars as pl

from clframe._metrics import intervals, values
from clframe._metrics.of_counts import PREVALENCE
from clframe._spec.plan import Model
from clframe._spec.schema import Schema
from clframe._spec.slices import Slices
from clframe._spec.thresholds import bin_edges
from clframe._spec.types import Table
from clframe._stats.confusion import CONFUSION
from clframe._stats.probabilities import ScoreBins
from clframe._stats.summary import Summary
from clframe._tables.assembly import assemble, floats
from clframe._tables.call import Call, as_probabilities
from clframe._tables.metric_spec import Values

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
    ),
    known_by=("bin_low", "predicted", "observed"),
)


def calibration(call: Call, slices: Slices, bins: object, ci: object) -> Table:
    slicing, spec = slices.resolve(call), Values([], ci).resolve()
    models = call.models(
        lambda own: as_probabilities(Model(own.score("calibration")), "calibration")
    )
    score_bins = ScoreBins(bin_edges(bins))
    request = call.request(slicing, models, spec, also=[score_bins])
    return call.run(request, lambda summary: _table(summary, score_bins, spec.alpha))


@np.errstate(all="ignore")
def _table(summary: Summary, score_bins: ScoreBins, alpha: float | None) -> pl.DataFrame:
    # The proportion observed in a bin is the prevalence of that bin, taken as a slice.
    bins, at, as_slices = score_bins.as_slices(summary)
    observed = values.as_floats(as_slices, PREVALENCE)
    columns = bins.to_dict() | {"observed": floats(observed)}
    if alpha is not None:
        # What a row of each class weighs in the whole slice, for a bin that holds only one class.
        weights = intervals.sample_of(summary.of(CONFUSION)).row_weight[:, at]
        counts = as_slices.of(CONFUSION)
        low, high = intervals.of_counts(counts, PREVALENCE, observed, alpha, "auto", weights)
        columns |= {"observed_low": floats(low), "observed_high": floats(high)}
    return assemble(SCHEMA, summary.keys(), at, (), **columns)
