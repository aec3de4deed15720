"""Confidence limits: which method each metric gets, and the rules that all of them keep."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np
import polars as pl

from clframe._metrics import values
from clframe._metrics.metric import Metric
from clframe._metrics.uncertainty import counts, proportions, scores
from clframe._metrics.uncertainty.counts import Formula, Sample
from clframe._spec.plan import CELLS, Array
from clframe._stats.confusion import with_fixed_costs
from clframe._stats.influence import Pulls, Spread

Limits = tuple[Array, Array]

# What a confident miss costs: a probability of 0, and for log loss one of 1 in 100.
_BAD_MISS = {"brier": 1.0, "log_loss": 4.6}
_ROWS_PER_QUERY = 100_000


@dataclass(frozen=True)
class Method:
    name: str = "auto"
    prevalence: float | None = None
    fixed_costs: Mapping[str, float] = field(default_factory=dict)

    def covers(self, metric: Metric) -> bool:
        """Whether any method applies. Costs from a column are not a function of the counts."""
        if metric.needs == "costs":
            return len(self.fixed_costs) == len(CELLS)
        return metric.at_threshold or metric.name in ("roc_auc", "average_precision", *_BAD_MISS)


@np.errstate(all="ignore")
def of_counts(
    sums: pl.DataFrame,
    metric: Metric,
    value: Array,
    tail: Array | float,
    method: Method,
    absent_class_weight: Array | None = None,
) -> Limits:
    """Limits at each row of a table from `outcomes.count`, restated if it is to be."""
    if not method.covers(metric):
        return _none(value)
    sample = replace(sample_of(sums), absent_class_weight=absent_class_weight)
    share = metric.share or metric.counted
    if share and (method.prevalence is None or share.within_class):
        interval = proportions.clopper_pearson if method.name == "exact" else proportions.wilson
        scale = sample.cells.sum(0) if metric.counted else 1
        low, high = interval(value / scale, counts.effective_size(sample, share, tail), tail)
        limits = low * scale, high * scale
    else:
        # Cost and net benefit add up over all rows; the other formulas set rates side by side.
        formula, of_all_rows = as_formula(sums, metric, method), metric.needs != "counts"
        limits = counts.formula_limits(sample, formula, tail, of_all_rows)
    return _tidy(limits, value, metric)


@np.errstate(all="ignore")
def of_scores(
    pulls: Pulls, j: int, metric: Metric, value: Array, tail: float, method: Method
) -> Limits:
    if not method.covers(metric):
        return _none(value)
    spread = pulls.spread(slopes(pulls, j, metric), within_class=within_class(metric))
    if metric.name == "roc_auc":
        interval = scores.delong if method.name == "delong" else scores.newcombe
        limits = interval(value, spread, tail)
    elif metric.name == "average_precision":
        # A little over one unseen negative at 95% is what keeps down-sampled rows covered.
        unseen = pulls.precision_lost_to_unseen(j, -np.log(2 * tail) / 2.6)
        limits = scores.average_precision(value, spread, unseen, tail)
    else:
        bad_miss = _BAD_MISS[metric.name] * _share_of_one_row(spread, method.prevalence)
        limits = scores.mean_loss(value, spread, bad_miss, tail)
    return _tidy(limits, value, metric)


def slopes(pulls: Pulls, j: int, metric: Metric) -> Array:
    """The slope of a ranking or probability metric in each row's weight."""
    if metric.name in _BAD_MISS:
        return pulls.mean_loss(metric.name, j)
    return np.asarray(getattr(pulls, metric.name)(j))


def within_class(metric: Metric) -> bool:
    return metric.name in ("roc_auc", "ks")


def sample_of(sums: pl.DataFrame) -> Sample:
    def read(name: str) -> Array:
        return sums.get_column(name).cast(pl.Float64).to_numpy()

    cells = np.array([read(cell) for cell in CELLS])
    squares = np.array([read(f"squares_{c}") for c in CELLS])
    if "tp_by_tp" not in sums:
        return Sample(cells, squares)
    pairs = [["_by_".join(sorted((a, b), key=CELLS.index)) for b in CELLS] for a in CELLS]
    return Sample(cells, squares, np.array([[read(name) for name in row] for row in pairs]))


def as_formula(sums: pl.DataFrame, metric: Metric, method: Method) -> Formula:
    """The metric at other counts than the table's, all else being as it is in each row."""
    # A query takes longer to start than to run on a short table, so such tables share one.
    per_query = 1 + _ROWS_PER_QUERY // (1 + len(sums))

    def formula(variants: Iterable[Array]) -> Iterator[Array]:
        remaining = iter(variants)
        while stack := list(islice(remaining, per_query)):
            table = pl.DataFrame(dict(zip(CELLS, np.hstack(stack), strict=True)))
            if metric.needs == "threshold":
                table = table.with_columns(pl.concat([sums.get_column("threshold")] * len(stack)))
            table = values.restate(table, method.prevalence)
            if metric.needs == "costs":
                table = with_fixed_costs(table, method.fixed_costs)
            yield from np.split(values.evaluate(table, [metric])[0].to_numpy(), len(stack))

    return formula


def _share_of_one_row(spread: Spread, prevalence: float | None) -> Array:
    """The part of a slice's weight that one sampled row stands for, midway between the classes."""
    shares = spread.class_mass / spread.class_mass.sum(0)
    if prevalence is not None:
        shares = np.array([[1 - prevalence], [prevalence]])
    one_row = shares / spread.class_rows
    return np.asarray(np.sqrt(np.fmax(*one_row) * np.fmin(*one_row)))


def _none(value: Array) -> Limits:
    return np.full(len(value), np.nan), np.full(len(value), np.nan)


def _tidy(limits: Limits, value: Array, metric: Metric) -> Limits:
    """Keep within the range and around the value, and give no interval that is a point."""
    low = np.clip(limits[0], metric.range[0], value)
    high = np.clip(limits[1], value, metric.range[1])
    usable = np.isfinite(high - low) & (high - low > 1e-13 * np.abs(value))
    return np.where(usable, low, np.nan), np.where(usable, high, np.nan)
