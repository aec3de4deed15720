"""The method `explain_change`, which says why a metric differs between two periods.

The reference rows are the period *before*, and the others the period *after*. If the reference has
a start date, rows earlier than that are in neither period.

A *segment* is a slice of the rows, as `by` defines it. The result has a row for each segment, and
then a *total* row for all segments together; with `average="per_class"` there is a total for each
class. The arithmetic that splits the change among segments and causes is in decomposition.py.

The *cells* are the four counts tp, fp, fn and tn. An array of them has the shape (4, n_segments).

The public function's `self` is the evaluation: evaluation.py attaches it to that class as a method.
"""

from dataclasses import replace
from functools import partial
from typing import Unpack, cast

import numpy as np
import polars as pl

from clframe._call.argument_types import (
    At,
    Average,
    By,
    Classes,
    Decision,
    Level,
    OneMetric,
    ReferenceRows,
)
from clframe._call.assembly import assemble, nullable_floats
from clframe._call.metric_spec import MetricSpec
from clframe._call.start import FrameT, FrameWithRoles
from clframe._inference import chance, evidence, notes
from clframe._inference.allowances import Allowances
from clframe._methods.explain_change import decomposition
from clframe._metrics import registry, values
from clframe._metrics.metric import Metric
from clframe._metrics.uncertainty import proportions
from clframe._spec import options
from clframe._spec.roles import Roles
from clframe._spec.schema import ALL_KEYS_POOLED, GROUPED_BY, Schema
from clframe._spec.slices import reserved_key_name_error
from clframe._spec.types import Array
from clframe._stats.confusion import CONFUSION
from clframe._stats.summary import Summary
from clframe.errors import DataError

_CAUSE_COLUMNS = tuple(f"from_{cause}" for cause in decomposition.CAUSES)

SCHEMA = Schema(
    "explain_change",
    (
        "n_before",
        "n_after",
        "before",
        "after",
        *_CAUSE_COLUMNS,
        "contribution",
        "notes",
        "contribution_low",
        "contribution_high",
    ),
    identifying_columns=("before", "after", "from_mix"),
)


def explain_change(
    self: FrameWithRoles[FrameT],
    reference: ReferenceRows,
    *,
    by: By = None,
    threshold: Decision = None,
    default_threshold: float | None = None,
    at: At = None,
    metric: OneMetric = "precision",
    ci: Level = 0.95,
    allow_unscored: bool | float = False,
    allow_unlabelled: bool | float = False,
    average: Average = "binary",
    classes: Classes = None,
    **roles: Unpack[Roles],
) -> FrameT:
    """Why did a metric change since the reference?

    The change is split among four causes in each segment, and the parts add up to it. Only the
    labelled rows are used, so pass `labelled_until` while labels are still coming. The frame may
    also be a saved report or sweep.

    Parameters
    ----------
    reference : pair of dates, column or frame
        The rows that the others are compared with. A pair of dates runs from the first up to but
        not including the second, and one of them may be None. A Boolean column selects the rows
        where it is true. A frame must be of the same kind as this one.
    by : column or list of columns, optional
        The keys to slice by. Each combination that occurs is a slice.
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
    metric : str or expression
        A ratio of the four counts.
    ci : float
        The confidence level of the interval of `contribution`.
    allow_unscored : bool or float
        Whether rows that the model did not answer are missing at random, and so may be left out. A
        number is the largest share of rows that may be. Otherwise a favourable verdict must hold
        whatever those answers would have been.
    allow_unlabelled : bool or float
        The same for rows without a label. Without it, a favourable verdict is also withheld if over
        10% of the labels are missing.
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
        A row for each segment, and one whose `grouped_by` is "all": the keys, `n_before`,
        `n_after`, `before`, `after`, `from_mix`, `from_prevalence`, `from_recall`, `from_fpr` and
        their sum, `contribution`; `notes`; and `contribution_low` and `contribution_high`.

    Raises
    ------
    SchemaError
        At the call, for a wrong argument, column or type.
    DataError
        When the query runs, for a wrong value.

    References
    ----------
    Aumann and Shapley (1974), Values of Non-Atomic Games.

    Examples
    --------
    >>> then = pl.DataFrame({"y_true": [1, 1, 0, 0], "y_pred": [1, 1, 1, 0]})
    >>> now = then.with_columns(y_pred=pl.Series([1, 0, 1, 0]))
    >>> table = now.clf.explain_change(then)
    >>> table.select(pl.col("from_recall", "contribution").round(3)).row(-1)
    (-0.167, -0.167)
    """
    allowances = Allowances.from_arguments(allow_unlabelled, allow_unscored)
    call = self._start_call(
        "explain_change", roles, average=average, classes=classes, allowances=allowances
    )
    thresholding = self._thresholding(roles, threshold, default_threshold, at)
    call, slicing = call.with_reference(reference, by)
    requested = registry.resolve_metric(metric)
    # `grouped_by` tells a total from a segment by this name, so no key may have it.
    if any(key.name == ALL_KEYS_POOLED for key in slicing.keys):
        raise reserved_key_name_error(ALL_KEYS_POOLED)
    spec = MetricSpec([requested])
    alpha = (1 - options.fraction(ci, "ci")) / 2

    models = call.deciding_models(spec, slicing, thresholding)
    # A saved table has no sums of squared weights, and `_covariance` does without them.
    request = call.request(slicing, models, spec, with_variance=call.has_rows)
    # A segment's contribution depends on all the others, so they must be in one summary.
    request = replace(request, batch_scope="all")
    tabulate = partial(_tabulate, metric=requested.metric, allowances=allowances, alpha=alpha)
    return cast(FrameT, call.run(request, tabulate))


def _tabulate(
    summary: Summary, metric: Metric, allowances: Allowances, alpha: float
) -> pl.DataFrame:
    """Return the whole result, from the summary that holds the counts of every segment.

    `alpha` is the probability allowed beyond each confidence bound of a contribution.
    """
    before, after = _split_periods(summary, metric, allowances)
    cells_before = before.get(CONFUSION).cells
    cells_after = after.get(CONFUSION).cells
    # Each class has one total, so a segment's class number is also the number of its total.
    total_of_segment, first_segments = summary.keys.class_of_each_slice()
    # Without `by`, the only segment is the same as the total, and is not shown.
    n_segments_shown = len(summary) if summary.plan.slicing.keys else 0

    def per_result_row(per_segment: Array) -> Array:
        """Return the figures of the segments shown, followed by their sums for each total.

        The shape goes from (k, n_segments) to (k, n_segments_shown + n_totals).
        """
        totals = decomposition.sum_per_total(per_segment, total_of_segment)
        return np.hstack([per_segment[:, :n_segments_shown], totals])

    formula = partial(values.evaluate_at_cells, metric=metric)
    # The first axis of the parts is the cause, in the order of `_CAUSE_COLUMNS`.
    segment_parts = decomposition.split_change(cells_before, cells_after, total_of_segment, formula)
    parts = per_result_row(segment_parts)
    contribution = parts.sum(0)

    cells = np.array([cells_before, cells_after])
    covariance = np.array([_covariance(before), _covariance(after)])
    variance = decomposition.contribution_variances(cells, covariance, total_of_segment, formula)
    # The variances of all segments come first, and those of the totals follow them.
    variance = np.concatenate([variance[:n_segments_shown], variance[len(summary) :]])
    margin = proportions.critical_value(alpha) * np.sqrt(variance)

    row_counts = np.array([before.row_counts["n"], after.row_counts["n"]])
    n_before, n_after = per_result_row(np.nan_to_num(row_counts))
    note_bits = _note_bits(before, total_of_segment, n_segments_shown)
    note_bits |= _note_bits(after, total_of_segment, n_segments_shown)

    columns = {
        "n_before": pl.Series(n_before).cast(pl.Int64),
        "n_after": pl.Series(n_after).cast(pl.Int64),
        "before": nullable_floats(formula(per_result_row(np.nan_to_num(cells_before)))),
        "after": nullable_floats(formula(per_result_row(np.nan_to_num(cells_after)))),
        "contribution": nullable_floats(contribution),
        "contribution_low": nullable_floats(contribution - margin),
        "contribution_high": nullable_floats(contribution + margin),
        "notes": notes.bits_to_text(note_bits),
    }
    for name, part in zip(_CAUSE_COLUMNS, parts, strict=True):
        columns[name] = nullable_floats(part)
    keys = _key_columns(summary, n_segments_shown, first_segments)
    return assemble(SCHEMA, keys, np.arange(len(contribution)), more=(), **columns)


def _split_periods(
    summary: Summary, metric: Metric, allowances: Allowances
) -> tuple[Summary, Summary]:
    """Return the summaries of the reference rows and of the others, if both can be explained.

    They are refused if a segment has no threshold, or if too many rows of a period lack a label or
    the model's answer.
    """
    before = summary.select_rows(in_reference=True)
    after = summary.select_rows(in_reference=False)
    # The counts are NaN in a segment that could not find a threshold.
    if np.isnan(before.get(CONFUSION).cells).any() and summary.n_all_rows.any():
        raise DataError(
            "at= is met on each slice's reference rows, and some slices have none to meet it on. "
            "Pass a policy from report(at=...) with default_threshold=, or one threshold."
        )
    evidence.require_labels_and_answers(before, metric, allowances, "In the reference")
    evidence.require_labels_and_answers(after, metric, allowances, "Outside the reference")
    return before, after


def _covariance(period: Summary) -> Array:
    """Return the covariance of tp, fp, fn and tn in each segment, with shape (4, 4, n_segments).

    Without clusters, the cells are taken as independent Poisson counts, so only the diagonal is
    filled. The variance of a cell is then the sum of its rows' squared weights.

    It is NaN where a saved table's rows were weighted, clustered or reweighted, since its counts
    do not tell the covariance then.
    """
    counts = period.get(CONFUSION)
    cluster_products = counts.cluster_products
    if cluster_products is not None:
        return cluster_products

    if period.plan.with_variance:
        variances = counts.squared_weights
    else:
        # This is a saved table. With weights of 1, the squared weights add up to the count itself.
        variances = counts.cells
        design = period.design
        if design is not None:
            # "restated" marks counts that were reweighted to an assumed prevalence.
            is_unknown = design.str.contains("weighted|clustered|restated").fill_null(False)
            variances = np.where(is_unknown, np.nan, variances)
    return np.asarray(np.eye(4)[:, :, None] * variances)


def _note_bits(period: Summary, total_of_segment: Array, n_segments_shown: int) -> Array:
    """Return one period's bits for `notes`, for the segments shown and then for the totals."""

    def bits_per_slice(summary: Summary) -> Array:
        """Return an integer for each slice, with one bit set for each note that applies."""
        is_worse = chance.is_worse_than_chance(summary)
        bits = notes.bits_per_slice(summary) | notes.bits_where(worse_than_chance=is_worse)
        return np.asarray(bits)

    segment_bits = bits_per_slice(period)[:n_segments_shown]
    total_bits = bits_per_slice(period.merge_slices(total_of_segment))
    return np.concatenate([segment_bits, total_bits])


def _key_columns(summary: Summary, n_segments_shown: int, first_segments: Array) -> list[pl.Series]:
    """Return the columns that name each row of the result, starting with `grouped_by`.

    A total has null for the user's keys. It takes any other column, such as its class, from its
    first segment, whose position is in `first_segments`.
    """
    key_names = [key.name for key in summary.plan.slicing.keys]
    segment_of_row = np.concatenate([np.arange(n_segments_shown), first_segments])
    is_total = np.arange(len(segment_of_row)) >= n_segments_shown
    segment_or_null = pl.Series(segment_of_row).scatter(np.flatnonzero(is_total), None)

    groupings = pl.Series(GROUPED_BY, [", ".join(key_names), ALL_KEYS_POOLED])
    columns = [groupings.gather(np.where(is_total, 1, 0))]
    for column in summary.keys.result_columns():
        positions = segment_or_null if column.name in key_names else segment_of_row
        # polars would read a name such as "*" as a pattern, so the column is renamed meanwhile.
        columns.append(column.alias("key").gather(positions).alias(column.name))
    return columns
