"""The method `weak_slices`: the values, and pairs of values, where the model really does worse.

`weak_slices` is attached to `Evaluation` as a method, so its `self` is the evaluation.

The rows are scanned once, into a summary with a slice for each *finest group*: one combination of
values of all the searched columns. `SliceSearch` adds those up into coarser groups and tests them.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Unpack, cast

import numpy as np
import polars as pl

from clframe._backends.backend import Backend
from clframe._call.argument_types import (
    At,
    Average,
    By,
    Classes,
    Decision,
)
from clframe._call.metric_spec import MetricSpec
from clframe._call.start import FrameT, FrameWithRoles
from clframe._inference import evidence
from clframe._inference.allowances import Allowances
from clframe._methods.weak_slices import findings_table
from clframe._methods.weak_slices.errors_by_group import ErrorsByGroup, LossByGroup
from clframe._methods.weak_slices.searched_columns import read_searched_columns
from clframe._methods.weak_slices.slice_search import SliceSearch
from clframe._metrics import averages, registry
from clframe._metrics.metric import Metric
from clframe._spec import options
from clframe._spec.plan import Slicing
from clframe._spec.ranges import may_have_ranges
from clframe._spec.roles import Roles
from clframe._spec.schema import CELLS
from clframe._spec.slices import find_keys
from clframe._spec.types import Array
from clframe._stats.classes import AveragedSummary
from clframe._stats.confusion import CONFUSION
from clframe._stats.missing_rows import MISSING_ROWS, NonRandomShare, has_missing_rows
from clframe._stats.probabilities import Losses
from clframe._stats.request import Request
from clframe._stats.summary import Summary
from clframe.errors import SchemaError


def weak_slices(
    self: FrameWithRoles[FrameT],
    columns: By,
    *,
    threshold: Decision = None,
    default_threshold: float | None = None,
    at: At = None,
    metric: str = "recall",
    depth: int = 2,
    q: float = 0.05,
    allow_unscored: bool | float = False,
    allow_unlabelled: bool | float = False,
    average: Average = "binary",
    classes: Classes = None,
    **roles: Unpack[Roles],
) -> FrameT:
    """Where does the model do worse than elsewhere, by more than chance?

    Parameters
    ----------
    columns : column or list of columns
        Each of their values is tested against all other rows. Numbers, dates and times with over
        100 values are searched as ten ranges, and numbers with 11 to 100 values both by value and
        by range. Neighbours that are weak are joined.
    threshold : float, column, frame or dict, optional
        A row alerts when its score is at or above this. It may also be a policy, which is a table
        of thresholds such as `pick_threshold` returns. A dict gives a threshold for each class or,
        with two classes, for each value of the one key in `by`. By default `y_pred` decides if
        there is one, and otherwise the threshold is 0.5.
    default_threshold : float, optional
        The threshold for rows that a policy or a column of thresholds does not cover.
    at : dict, optional
        A target from which each slice's threshold is found, as in `{"fpr": 0.01}`. The metric may
        be "fpr", "specificity", "recall", "fnr", "total_alerts" or "total_alert_rate".
    metric : str
        The metric on which to look for weak groups. It is a proportion such as "recall" or "fpr",
        or else "log_loss" or "brier".
    depth : {1, 2}
        Whether to search single values only, or pairs of values too.
    q : float
        The false discovery rate, which is the share of the findings that may be due to chance.
    allow_unscored : bool or float
        Whether rows that the model did not answer are missing at random, and so may be left out. A
        number is the largest share of rows that may be. Otherwise a favourable verdict must hold
        whatever those answers would have been.
    allow_unlabelled : bool or float
        The same for rows without a label. Without it, a favourable verdict is also withheld if over
        10% of the labels are missing.
    average : {"binary", "per_class", "macro", "weighted", "micro"}
        How to treat more than two classes. "per_class" gives a row for each class against the rest.
        "macro" is the mean over the classes, "weighted" weights that mean by their sizes, and
        "micro" adds up their counts first.
    classes : list, optional
        The classes to show or to average over, if not all.
    **roles
        What the columns mean, for this call alone: `y_true`, `y_score`, `time` and the others that
        `Evaluation` describes.

    Returns
    -------
    frame
        A row for each finding, the most excess errors first: `slice`, the searched columns, `n`,
        `value`, `rest`, `p_value`, `q_value`, `excess_errors` and `notes`.

    Raises
    ------
    SchemaError
        At the call, for a wrong argument, column or type.
    DataError
        When the query runs, for a wrong value.

    References
    ----------
    Benjamini and Hochberg (1995), Journal of the Royal Statistical Society B 57, 289.

    Examples
    --------
    >>> df = pl.DataFrame({"y_true": 1, "y_pred": [0, 1] * 20, "shop": ["a", "b"] * 20})
    >>> df.clf.weak_slices("shop").select("slice", "value", "rest", "excess_errors")
    shape: (1, 4)
    ┌────────┬───────┬──────┬───────────────┐
    │ slice  ┆ value ┆ rest ┆ excess_errors │
    │ ---    ┆ ---   ┆ ---  ┆ ---           │
    │ str    ┆ f64   ┆ f64  ┆ f64           │
    ╞════════╪═══════╪══════╪═══════════════╡
    │ shop=a ┆ 0.0   ┆ 1.0  ┆ 20.0          │
    └────────┴───────┴──────┴───────────────┘
    """
    allowances = Allowances.from_arguments(allow_unlabelled, allow_unscored)
    call = self._start_call(
        "weak_slices", roles, average=average, classes=classes, allowances=allowances
    )
    thresholding = self._thresholding(roles, threshold, default_threshold, at)
    call = call.with_implied_average(metric)
    slicing, range_positions = _slice_into_finest_groups(call.backend, columns)
    requested = registry.resolve_metric(metric)
    false_discovery_rate = options.fraction(q, "q", 0.05)
    if not slicing.keys:
        raise SchemaError("weak_slices needs columns to search, as in ['country', 'channel'].")
    if not options.is_integer(depth) or depth not in (1, 2):
        raise SchemaError(
            f"depth={depth!r} must be 1 for single values, or `depth=2` for pairs too."
        )

    spec = MetricSpec([requested])
    models = call.deciding_models(spec, slicing, thresholding)
    request = call.request(slicing, models, spec, with_variance=True)
    errors = _error_statistic(requested.metric)
    if isinstance(errors, LossByGroup):
        # The loss's own confidence interval would keep every row, and the search has no use for it.
        request = replace(request, statistics=(CONFUSION, errors.losses))
    request = Request.for_statistics(request.plan, [errors, *request.statistics])

    settings = _SearchSettings(
        requested.metric, errors, range_positions, depth, false_discovery_rate, allowances
    )
    return cast(FrameT, call.run(request, partial(_tabulate, settings=settings)))


@dataclass(frozen=True)
class _SearchSettings:
    """The arguments of `weak_slices` that are needed once the rows have been scanned."""

    metric: Metric
    errors: ErrorsByGroup
    range_positions: list[int]
    """The positions of the searched columns that may have been cut into ranges."""
    depth: int
    false_discovery_rate: float
    allowances: Allowances


def _slice_into_finest_groups(backend: Backend, columns: By) -> tuple[Slicing, list[int]]:
    """Return the slicing by all searched columns, and the positions of those that may have ranges.

    A column of measurements is replaced by the lower edge of each row's range. Its upper edge is
    one more key, after all the searched columns.
    """
    keys = []
    upper_edges = []
    range_positions = []
    for position, key in enumerate(find_keys(backend, columns, "columns")):
        if may_have_ranges(key, backend.values_in_memory):
            lower_edge, upper_edge = backend.quantile_ranges(key)
            keys.append(lower_edge)
            upper_edges.append(upper_edge)
            range_positions.append(position)
        else:
            keys.append(key)
    all_keys = (*keys, *upper_edges)
    return Slicing(all_keys, n_group_keys=len(all_keys)), range_positions


def _error_statistic(metric: Metric) -> ErrorsByGroup:
    """Return the statistic that sums the right and wrong rows, for a loss or a proportion."""
    if isinstance(metric.statistic, Losses):
        # The worst loss is that of a positive with a score of zero.
        loss_if_positive, _ = metric.statistic.loss(pl.lit(0.0))
        worst_loss = pl.select(loss_if_positive).item()
        return LossByGroup(CELLS, CELLS, worst_loss, losses=metric.statistic)
    assert metric.proportion is not None
    numerator = metric.proportion.numerator
    rest = tuple(cell for cell in metric.proportion.denominator if cell not in numerator)
    if metric.direction > 0:
        return ErrorsByGroup(right_cells=numerator, wrong_cells=rest)
    return ErrorsByGroup(right_cells=rest, wrong_cells=numerator)


def _tabulate(summary: Summary, settings: _SearchSettings) -> pl.DataFrame:
    """Return the findings of one model, or refuse a frame with too few labels or answers."""
    metric = settings.metric
    population = metric.population_summary(summary)
    frame_evidence = evidence.require_labels_and_answers(
        summary, metric, settings.allowances, "In this frame"
    )
    missing_weights = _missing_weights(population, settings.errors, frame_evidence.non_random_share)
    if isinstance(population, AveragedSummary):
        return _search(averages.as_one_proportion(population, metric), missing_weights, settings)
    if not population.plan.labelling.multiclass:
        return _search(population, missing_weights, settings)

    # Each class is a search of its own. Without any class, one empty search gives the columns.
    class_numbers, first_slices = population.keys.class_of_each_slice()
    tables = []
    for class_number in range(max(len(first_slices), 1)):
        is_in_class = class_numbers == class_number
        class_summary = population.subset(is_in_class)
        tables.append(_search(class_summary, missing_weights.filter(is_in_class), settings))
    return pl.concat(tables).sort("excess_errors", descending=True, maintain_order=True)


def _search(
    summary: Summary, missing_weights: pl.DataFrame, settings: _SearchSettings
) -> pl.DataFrame:
    """Return the table of findings among the finest groups of a two-class summary."""
    columns = read_searched_columns(summary, settings.range_positions)
    search = SliceSearch(summary, columns, missing_weights, settings.errors)
    findings = search.find_weak_groups(settings.depth, settings.false_discovery_rate)
    findings = search.against_all_other_rows(findings_table.join_neighbours(findings, columns))
    is_by_class = summary.plan.labelling.average == "per_class"
    return findings_table.result_table(
        findings,
        columns,
        class_keys=summary.keys.result_columns()[:1] if is_by_class else [],
        higher_is_better=settings.metric.better == "higher",
        worst_loss=settings.errors.worst_loss,
    )


def _missing_weights(
    summary: Summary, errors: ErrorsByGroup, non_random_share: NonRandomShare
) -> pl.DataFrame:
    """Return for each finest group the weight of rows that `could_be_right` or `could_be_wrong`.

    Those are rows without a label or an answer, as far as they are not taken to be missing at
    random. `non_random_share` says how far that is in the whole frame, for each class.
    """
    cells_by_column = {"could_be_right": errors.right_cells, "could_be_wrong": errors.wrong_cells}
    per_class = summary.per_class if isinstance(summary, AveragedSummary) else summary
    if not has_missing_rows(per_class):
        return pl.DataFrame({name: np.zeros(len(summary)) for name in cells_by_column})

    class_numbers, _ = per_class.keys.class_of_each_slice()
    share_by_group = NonRandomShare(
        non_random_share.unlabelled[class_numbers], non_random_share.unscored[class_numbers]
    )
    missing = per_class.get(MISSING_ROWS).not_at_random(share_by_group)
    columns = {}
    for name, cells in cells_by_column.items():
        cell_positions = {CELLS.index(cell) for cell in cells}
        weights = [
            weight
            for weight, possible_cells in missing.weights_and_cells
            if cell_positions.intersection(possible_cells)
        ]
        columns[name] = np.sum(weights, axis=0)
        if isinstance(summary, AveragedSummary):
            columns[name] = _combine_classes(summary, columns[name])
    return pl.DataFrame(columns)


def _combine_classes(summary: AveragedSummary, weight_by_class: Array) -> Array:
    """Return one weight of missing rows for each finest group, from one for each of its classes."""
    # A row with one label and one prediction is right or wrong once, however many classes count it.
    combine = np.maximum if summary.plan.predicts_one_class else np.add
    weight = np.zeros(len(summary))
    combine.at(weight, summary.parent_slice, weight_by_class * summary.is_chosen)
    return weight
