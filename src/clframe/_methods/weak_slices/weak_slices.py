"""`weak_slices`: the values, and pairs of values, where the model really does worse."""

from dataclasses import replace
from typing import Unpack, cast

import numpy as np
import polars as pl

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
from clframe._methods.weak_slices.errors_by_group import ErrorsByGroup, LossByGroup
from clframe._methods.weak_slices.slice_search import Search
from clframe._metrics import averages, registry
from clframe._spec import options
from clframe._spec.plan import Slicing
from clframe._spec.ranges import may_have_ranges
from clframe._spec.roles import Roles
from clframe._spec.schema import CELLS
from clframe._spec.slices import find_keys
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
    """Where does the model do worse than elsewhere, by more than luck?

    Parameters
    ----------
    columns : column or list of columns
        Each of their values is tested against all other rows. Numbers, dates and times with over
        100 values are searched as ten ranges, and neighbours that are weak are joined.
    threshold : float, column, frame or dict, optional
        A row alerts when its score is at or above this. A frame is a policy, as `pick_threshold`
        gives, and a dict has one for each class. Without it `y_pred` decides, or else a threshold
        of 0.5.
    default_threshold : float, optional
        For the rows to which a policy or a column gives none.
    at : dict, optional
        An operating point in place of `threshold`, met in each slice: one of "fpr", "specificity",
        "recall", "fnr", "total_alerts" and "total_alert_rate", with its value, as in `{"fpr":
        0.01}`.
    metric : str
        A proportion with a direction, such as "recall" or "fpr"; or "log_loss" or "brier".
    depth : {1, 2}
        Single values, or pairs of values too.
    q : float
        The false discovery rate.
    allow_unscored : bool or float
        Take rows that the model gave no answer for as missing at random: all, or up to this share.
        Otherwise a favourable verdict must hold whatever those answers are.
    allow_unlabelled : bool or float
        The same for rows without a label. Otherwise no favourable verdict is given either where
        over a tenth of the labels are missing.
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
    allowed = Allowances.from_arguments(allow_unlabelled, allow_unscored)
    call = self._start_call(
        "weak_slices", roles, average=average, classes=classes, allowances=allowed
    )
    thresholding = self._thresholding(roles, threshold, default_threshold, at)
    call = call.with_implied_average(metric)
    keys = find_keys(call.backend, columns, "columns")
    source = call.backend
    ranges = {
        i: source.quantile_ranges(k)
        for i, k in enumerate(keys)
        if may_have_ranges(k, source.values_in_memory)
    }
    lower_edges = [ranges[i][0] if i in ranges else key for i, key in enumerate(keys)]
    slicing = Slicing(
        (*lower_edges, *(upper for _, upper in ranges.values())),
        n_group_keys=len(keys) + len(ranges),
    )
    asked, rate = registry.resolve_metric(metric), options.fraction(q, "q", 0.05)
    if not slicing.keys:
        raise SchemaError("weak_slices needs columns to search, as in ['country', 'channel'].")
    if not options.is_integer(depth) or depth not in (1, 2):
        raise SchemaError(
            f"depth={depth!r} must be 1 for single values, or `depth=2` for pairs too."
        )
    spec = MetricSpec([asked])
    request = call.request(
        slicing, call.deciding_models(spec, slicing, thresholding), spec, with_variance=True
    )
    errors: ErrorsByGroup
    if isinstance(losses := asked.metric.statistic, Losses):
        worst = pl.select(losses.loss(pl.lit(0.0))[0]).item()
        errors = LossByGroup(CELLS, CELLS, worst, losses=losses)
        # Its own limits would take the rows, and the search has no use for them.
        request = replace(request, statistics=(CONFUSION, losses))
    else:
        assert asked.metric.proportion is not None
        part, whole = asked.metric.proportion.numerator, asked.metric.proportion.denominator
        sides = (part, tuple(cell for cell in whole if cell not in part))
        right, wrong = sides[:: asked.metric.direction]
        errors = ErrorsByGroup(right, wrong)
    request = Request.for_statistics(request.plan, [errors, *request.statistics])

    def searched_table(summary: Summary, gaps: pl.DataFrame) -> pl.DataFrame:
        search = Search(summary, gaps, list(ranges), errors, asked.metric.better == "higher")
        return search.table(search.findings(depth, rate))

    def build(summary: Summary) -> pl.DataFrame:
        sample = asked.metric.population_summary(summary)
        whole = evidence.require_labels_and_answers(summary, asked.metric, allowed, "In this frame")
        gaps = _gaps(sample, errors, whole.non_random_share)
        if isinstance(sample, AveragedSummary):
            return searched_table(averages.as_one_proportion(sample, asked.metric), gaps)
        if not sample.plan.labelling.multiclass:
            return searched_table(sample, gaps)
        # Each class is a search of its own, and one that no row has still gives the columns.
        numbers, firsts = sample.keys.class_of_each_slice()
        classes = (numbers == k for k in range(max(len(firsts), 1)))
        tables = [searched_table(sample.subset(own), gaps.filter(own)) for own in classes]
        return pl.concat(tables).sort("excess_errors", descending=True, maintain_order=True)

    return cast(FrameT, call.run(request, build))


def _gaps(sample: Summary, errors: ErrorsByGroup, of_frame: NonRandomShare) -> pl.DataFrame:
    """For each finest group, the weight of the missing rows that could be right, or wrong."""
    per_class = sample.per_class if isinstance(sample, AveragedSummary) else sample
    found = {f"could_be_{side}": np.zeros(len(sample)) for side in ("right", "wrong")}
    if not has_missing_rows(per_class):
        return pl.DataFrame(found)
    numbers = per_class.keys.class_of_each_slice()[0]
    missing = per_class.get(MISSING_ROWS).not_at_random(
        NonRandomShare(*(each[numbers] for each in of_frame))
    )
    for name, cells in zip(found, (errors.right, errors.wrong), strict=True):
        places = set(map(CELLS.index, cells))
        found[name] = np.sum(
            [w for w, own in missing.weights_and_cells if places & set(own)], axis=0
        )
        if isinstance(sample, AveragedSummary):
            # A row with one label and one prediction is right or wrong once.
            merge = np.maximum if sample.plan.predicts_one_class else np.add
            own = np.zeros(len(sample))
            merge.at(own, sample.parent_slice, found[name] * sample.is_chosen)
            found[name] = own
    return pl.DataFrame(found)
