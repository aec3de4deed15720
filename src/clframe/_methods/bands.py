"""`bands`: the decile table. A band is what lies between two thresholds of a sweep."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Unpack, cast

import numpy as np
import polars as pl

from clframe._call.argument_types import Average, By, Classes, Length
from clframe._call.assembly import assemble, expand_slices, nullable_floats
from clframe._call.start import FrameT, FrameWithRoles
from clframe._inference import chance, intervals, notes
from clframe._inference.notes import are_labels_scarce
from clframe._metrics.definitions.counts import PREVALENCE
from clframe._metrics.metric import Interval
from clframe._spec import options, unstable
from clframe._spec.plan import Constraint, Grid, OperatingPoint
from clframe._spec.roles import Roles
from clframe._spec.schema import Schema
from clframe._spec.types import Array
from clframe._stats.confusion import CONFUSION
from clframe._stats.populations import AMOUNTS
from clframe._stats.records import Records
from clframe._stats.request import ScanRequirements
from clframe._stats.summary import Summary
from clframe.errors import SchemaError

_MOST_BANDS = 1000

SCHEMA = Schema(
    "bands",
    (
        *("band", "score_low", "score_high", "n", "n_positive", "n_unlabelled", "share"),
        *("prevalence", "prevalence_low", "prevalence_high", "lift", "cumulative_share"),
        *("cumulative_recall", "cumulative_precision", "cumulative_amount_recall", "ks", "notes"),
    ),
    identifying_columns=("band", "share", "cumulative_recall"),
)


@dataclass(frozen=True)
class _ScoreRange(ScanRequirements):
    needs_score = needs_score_range = True


def bands(
    self: FrameWithRoles[FrameT],
    bands: int | Iterable[float] | Mapping[str, float | None] = 10,
    *,
    by: By = None,
    every: Length = None,
    period: Length = None,
    totals: bool = False,
    ci: float | None = None,
    average: Average = "binary",
    classes: Classes = None,
    **roles: Unpack[Roles],
) -> FrameT:
    """How do the positives spread over the bands of the score? This is the decile table.

    Parameters
    ----------
    bands : int, list of floats or dict
        How many equal shares of the scored rows, without splitting ties; rising edges; or a dict
        from each band's name to the threshold that opens it, with None for the rest.
    by : column or list of columns, optional
        The keys to slice by. Each combination that occurs is a slice.
    every : str or timedelta, optional
        Calendar windows, such as "1d", "1w" or "1mo". It needs the role `time`.
    period : str or timedelta, optional
        Makes each window a trailing one of this length, such as "28d": a whole number of `every`.
    totals : bool
        Add pooled rows for each key alone and for the whole, named in `grouped_by`.
    ci : float, optional
        A confidence level. It adds `prevalence_low` and `prevalence_high`.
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
        `class_label`, as far as they apply. Then, from the most alerting band on: `band`, the
        scores seen from `score_low` to `score_high`, `n`, `n_positive`, `n_unlabelled`, `share`,
        `prevalence`, `lift`, `cumulative_share`, `cumulative_recall`, `cumulative_precision`, with
        `amount` `cumulative_amount_recall`, `ks` and `notes`.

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
    slicing, spec = call.slicing(by, every, period, totals), call.metric_spec([], ci)
    edges, named = _read(bands)

    rule: Grid | OperatingPoint
    if isinstance(edges, int):
        # Which row of a case counts depends on its label, so cases are shared out by those.
        among = Constraint("labelled" if "unit" in call.roles else "scored")
        rule = OperatingPoint(among, tuple(k / edges for k in range(edges - 1, 0, -1)), True)
    else:
        rule = Grid(edges)
    also = [_ScoreRange(), *[AMOUNTS] * ("amount" in call.roles)]
    request = call.request(slicing, call.scoring_models(rule, "bands"), spec, extra_statistics=also)
    return cast(FrameT, call.run(request, lambda summary: _table(summary, named, spec.alpha)))


def _read(given: object) -> tuple[int | tuple[float, ...], dict[float | None, str] | None]:
    """A count or rising edges; and any name of the band that each edge opens."""
    if options.is_integer(given) and 2 <= given <= _MOST_BANDS:
        return int(given), None
    named, listed = None, list(given) if options.is_list(given) else []
    if isinstance(given, Mapping):
        named = {
            None if t is None else options.number(t, "Each of bands=", finite=True): str(name)
            for name, t in given.items()
        }
        listed = [*sorted(t for t in named if t is not None)] if len(named) == len(given) else []
    edges = [options.number(edge, "Each of bands=", finite=True) for edge in listed]
    if not 0 < len(edges) < _MOST_BANDS or any(a >= b for a, b in pairwise(edges)):
        raise SchemaError(
            f"bands={given!r} must be a count from 2 to {_MOST_BANDS:,}, as in `bands=10`; rising "
            "edges, as in [0.05, 0.15]; or a dict from name to a threshold of its own, as in "
            "{'decline': 0.15, 'review': 0.05, 'approve': None}."
        )
    return tuple(edges), named


@np.errstate(all="ignore")
def _table(
    summary: Summary, named: dict[float | None, str] | None, alpha: float | None
) -> pl.DataFrame:
    model = summary.plan.model
    count = model.n_thresholds + 1
    labelled, others = map(
        _as_sums, (summary.records_with_decisions, summary.unlabelled_with_decisions)
    )
    at, place = expand_slices(len(summary), count)

    def band(records: Records) -> Array:
        return np.asarray(records.slice * count + count - 1 - records["decision"].astype(np.int64))

    def summed(records: Records, values: Array) -> Array:
        return np.bincount(band(records), values, len(at)).reshape(len(summary), count)

    n, n_positive, unlabelled = (
        summed(records, records["n"] * where).astype(np.int64)
        for records, where in ((labelled, True), (labelled, labelled.positive), (others, True))
    )
    weight = summed(labelled, labelled.weight)
    positives = summed(labelled, labelled.weight * labelled.positive)
    everyone = weight + summed(others, np.nan_to_num(others.weight))

    def cumulative(values: Array) -> Array:
        return np.asarray(values.cumsum(1) / values.sum(1, keepdims=True))

    columns = {
        "share": everyone / everyone.sum(1, keepdims=True),
        "prevalence": positives / weight,
        "lift": positives / weight * (weight.sum(1) / positives.sum(1))[:, None],
        "cumulative_share": cumulative(everyone),
        "cumulative_recall": cumulative(positives),
        "cumulative_precision": positives.cumsum(1) / weight.cumsum(1),
        "ks": np.abs(cumulative(positives) - cumulative(weight - positives)),
    }
    if AMOUNTS in summary.request.statistics:
        money = summed(labelled, np.where(labelled.positive, labelled.weighted_total("amount"), 0))
        columns["cumulative_amount_recall"] = cumulative(money)
    ends = np.full((2, len(at)), np.nan)
    for records in filter(len, (labelled, others)):
        for found, merge, end in zip(ends, (np.fmin, np.fmax), ("lowest", "highest"), strict=True):
            merge.at(found, band(records), records[f"{end}_score"])
    ends = model.negate_if_low_alerts(ends)[:: -1 if model.low_scores_alert else 1]
    columns |= {"score_low": ends[0], "score_high": ends[1]}
    if alpha is not None:
        limits = _limits(summary, band, at, columns["prevalence"].ravel(), alpha)
        columns |= dict(zip(("prevalence_low", "prevalence_high"), limits, strict=True))

    # Ties leave some equal shares empty, and edges at the ends of a scale leave none beyond them.
    has_rows, is_inner = (n + unlabelled > 0).ravel(), (place > 0) & (place < count - 1)
    is_shown = has_rows | (is_inner & (model.operating_point is None))
    names = pl.Series(
        is_shown.reshape(n.shape).cumsum(1).ravel() if model.operating_point else place + 1
    )
    if named is not None:
        assert isinstance(model.rule, Grid)
        opening = [*map(model.negate_if_low_alerts, model.rule.thresholds[::-1]), None]
        names = pl.Series([named.get(each) for each in opening], dtype=pl.String).gather(place)
        is_shown = has_rows | names.is_not_null().to_numpy()
    of_slices = notes.bits_where(worse_than_chance=chance.is_reversed_over_sweep(summary))
    remarks = (notes.bits_per_slice(summary) | of_slices)[at] | notes.bits_where(
        unlabelled=are_labels_scarce(everyone - weight, weight).ravel()
    )
    counts = {"n": n, "n_positive": n_positive, "n_unlabelled": unlabelled}
    own = {name: nullable_floats(each.ravel()) for name, each in columns.items()}
    own |= {name: pl.Series(each.ravel()) for name, each in counts.items()}
    table = assemble(
        SCHEMA,
        summary.keys.result_columns(),
        at,
        (),
        band=names,
        notes=notes.bits_to_text(remarks),
        **own,
    )
    # A slice without scores keeps one row, for its note.
    return table.filter(is_shown | ((place == 0) & (np.bincount(at, is_shown)[at] == 0)))


def _as_sums(records: Records) -> Records:
    if not records.are_rows:
        return records
    weight = pl.col("weight") if records.is_weighted else pl.lit(1.0)
    sums = {
        "n": pl.len().cast(pl.Int64),
        "lowest_score": pl.min("score"),
        "highest_score": pl.max("score"),
    }
    sums["weight"] = weight.sum() if records.is_weighted else sums["n"]
    if "amount" in records.frame:
        sums["total_amount"] = (pl.col("amount") * weight).sum()
    query = records.frame.lazy().group_by("slice", "decision", "actual").agg(**sums)
    return Records(unstable.collect_by_size(query, len(records)))


def _limits(
    summary: Summary, band: Callable[[Records], Array], at: Array, value: Array, alpha: float
) -> Interval:
    """Of the prevalence of each band, taken as a slice in which no row alerts."""

    def moved(records: Records) -> Records:
        return records.with_columns(
            slice=pl.Series(band(records), dtype=pl.UInt32), decision=pl.lit(0)
        )

    rows = None if summary.kept_rows is None else moved(summary.rows)
    bands = summary.with_decided_records(
        summary.slices[at], moved(summary.records_with_decisions).as_sums(), rows
    )
    return intervals.interval_from_counts(bands.get(CONFUSION), PREVALENCE, value, alpha, "auto")
