"""`weak_slices`: the values, and pairs of values, where the model really does worse."""

from dataclasses import replace

import numpy as np
import polars as pl

from clframe._call.call import Call
from clframe._call.metric_spec import MetricSpec
from clframe._inference import evidence
from clframe._methods.weak_slices.errors_by_group import ErrorsByGroup, LossByGroup
from clframe._methods.weak_slices.slice_search import Search
from clframe._metrics import averages, registry
from clframe._spec import options
from clframe._spec.plan import Slicing
from clframe._spec.ranges import may_have_ranges
from clframe._spec.schema import CELLS
from clframe._spec.slices import find_keys
from clframe._spec.thresholds import ThresholdArguments
from clframe._spec.types import Table
from clframe._stats.classes import Averaged
from clframe._stats.confusion import CONFUSION
from clframe._stats.missing_rows import GAPS, Doubted, has_gaps
from clframe._stats.probabilities import Losses
from clframe._stats.request import Request
from clframe._stats.summary import Summary
from clframe.errors import SchemaError


def weak_slices(
    call: Call,
    searched: object,
    threshold: ThresholdArguments,
    metric_name: object,
    depth: object,
    q: object,
) -> Table:
    """`Evaluation.weak_slices`, whose help ends with these sections.

    Parameters
    ----------
    columns : column or list of columns
        Each of their values is tested against all other rows. Numbers, dates and times with
        over 100 values are searched as ten ranges, and neighbours that are weak are joined.
    metric : str
        A proportion with a direction, such as "recall" or "fpr"; or "log_loss" or "brier".
    depth : {1, 2}
        Single values, or pairs of values too.
    q : float
        The false discovery rate.

    Returns
    -------
    frame
        A row for each finding, the most excess errors first: `slice`, the searched columns,
        `n`, `value`, `rest`, `p_value`, `q_value`, `excess_errors` and `notes`.

    $raises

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
    call = call.suited_to(metric_name)
    keys = find_keys(call.source, searched, "columns")
    source = call.source
    ranges = {
        i: source.ranges(k) for i, k in enumerate(keys) if may_have_ranges(k, source.examples)
    }
    lower_edges = [ranges[i][0] if i in ranges else key for i, key in enumerate(keys)]
    slicing = Slicing(
        (*lower_edges, *(upper for _, upper in ranges.values())), groups=len(keys) + len(ranges)
    )
    asked, rate = registry.find(metric_name), options.fraction(q, "q", 0.05)
    metric = asked.metric
    if not slicing.keys:
        raise SchemaError("weak_slices needs columns to search, as in ['country', 'channel'].")
    if not options.is_count(depth) or depth not in (1, 2):
        raise SchemaError(
            f"depth={depth!r} must be 1 for single values, or `depth=2` for pairs too."
        )
    spec = MetricSpec([asked])
    request = call.request(
        slicing, call.deciding(spec, slicing, threshold), spec, with_variance=True
    )
    errors: ErrorsByGroup
    if isinstance(losses := metric.statistic, Losses):
        worst = pl.select(losses.loss(pl.lit(0.0))[0]).item()
        errors = LossByGroup(CELLS, CELLS, worst, losses=losses)
        # Its own limits would take the rows, and the search has no use for them.
        request = replace(request, statistics=(CONFUSION, losses))
    else:
        assert metric.proportion is not None
        part, whole = metric.proportion.part, metric.proportion.whole
        sides = (part, tuple(cell for cell in whole if cell not in part))
        right, wrong = sides[:: metric.direction]
        errors = ErrorsByGroup(right, wrong)
    request = Request.for_statistics(request.plan, [errors, *request.statistics])

    allowed = call.allowed

    def searched_table(summary: Summary, gaps: pl.DataFrame) -> pl.DataFrame:
        search = Search(summary, gaps, list(ranges), errors, metric.better == "higher")
        return search.table(search.findings(depth, rate))

    def build(summary: Summary) -> pl.DataFrame:
        sample = metric.sample(summary)
        whole = evidence.require_rows(summary, metric, allowed, "In this frame")
        gaps = _gaps(sample, errors, whole.doubted)
        if isinstance(sample, Averaged):
            return searched_table(averages.as_one_proportion(sample, metric), gaps)
        if not sample.plan.labelling.multiclass:
            return searched_table(sample, gaps)
        # Each class is a search of its own, and one that no row has still gives the columns.
        numbers, firsts = sample.keys.class_of_each_slice()
        classes = (numbers == k for k in range(max(len(firsts), 1)))
        tables = [searched_table(sample.subset(own), gaps.filter(own)) for own in classes]
        return pl.concat(tables).sort("excess_errors", descending=True, maintain_order=True)

    return call.run(request, build)


def _gaps(sample: Summary, errors: ErrorsByGroup, of_frame: Doubted) -> pl.DataFrame:
    """For each finest group, the weight of the missing rows that could be right, or wrong."""
    per_class = sample.per_class if isinstance(sample, Averaged) else sample
    found = {f"could_be_{side}": np.zeros(len(sample)) for side in ("right", "wrong")}
    if not has_gaps(per_class):
        return pl.DataFrame(found)
    numbers = per_class.keys.class_of_each_slice()[0]
    missing = per_class.of(GAPS).missing(Doubted(*(each[numbers] for each in of_frame)))
    for name, cells in zip(found, (errors.right, errors.wrong), strict=True):
        places = set(map(CELLS.index, cells))
        found[name] = np.sum([w for w, own in missing.pools if places & set(own)], axis=0)
        if isinstance(sample, Averaged):
            # A row with one label and one prediction is right or wrong once.
            merge = np.maximum if sample.plan.predicts_one_class else np.add
            own = np.zeros(len(sample))
            merge.at(own, sample.owner, found[name] * sample.is_chosen)
            found[name] = own
    return pl.DataFrame(found)
