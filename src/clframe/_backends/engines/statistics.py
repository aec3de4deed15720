"""The statistics that order or cluster the rows, finished in the engine."""

from collections.abc import Callable, Iterator
from itertools import chain
from types import ModuleType
from typing import TYPE_CHECKING, Any, cast

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl

from clframe._backends.engines.row_values import WITHOUT_LOOPS, Lookup, RowValues
from clframe._spec.plan import UNIT_WEIGHT
from clframe._spec.schema import CELLS
from clframe._spec.types import AnyExpr, AnyFrame, Array
from clframe._stats.clusters import Clusters, ClusterSums, ClusterTotals
from clframe._stats.counts import PRODUCTS
from clframe._stats.curve import STEP_COLUMNS, Curve, ScoreCurve, for_every_slice, ratio
from clframe._stats.operating_points import AlertCounts, Ranking, reached
from clframe._stats.probabilities import QuantileBins
from clframe._stats.records import Records
from clframe._stats.summary import Summary

if TYPE_CHECKING:
    from clframe._backends.engines.engine_summary import EngineSummary


def _onward(column: str, *within: str, order_by: str) -> AnyExpr:
    return nw.col(column).cum_sum(reverse=True).over(*within, order_by=order_by)


def _by_class(summary: "EngineSummary", **values: Array) -> AnyFrame:
    """The rows, with the weight of each as `positives_here` or as `negatives_here`."""
    rows = summary.weighed(summary.rows, positive=summary.rows.positive, **values)
    weight, positive = nw.col("w"), nw.col("positive")
    return rows.with_columns(
        positives_here=weight * positive, negatives_here=weight * (1 - positive)
    )


def _per_slice(summary: "EngineSummary", rows: AnyFrame, **terms: AnyExpr) -> dict[str, Array]:
    sums = rows.select("slice", **terms).group_by("slice").agg(nw.col(*terms).sum())
    found = for_every_slice(summary.remote.dialect.fetch(sums), len(summary))
    return {column.name: column.cast(pl.Float64).fill_null(0).to_numpy() for column in found}


_HERE = STEP_COLUMNS[:2]


class _Curve(Curve):
    ns: ModuleType = nw

    def __init__(self, summary: "EngineSummary") -> None:
        super().__init__(summary)
        self._summary, holds = summary, nw.col("holds_positive")
        self._scores = (
            _by_class(summary)
            .select("slice", *_HERE, score=summary.score_column)
            .group_by("slice", "score")
            .agg(nw.col(*_HERE).sum())
            .with_columns(holds_positive=(nw.col(_HERE[0]) > 0).cast(nw.Int32))
            .with_columns(place=holds.cum_sum().over("slice", order_by="score") * 2 - holds)
        )

    def _steps(self, given: dict[str, Array]) -> AnyFrame:
        steps = self._scores.group_by("slice", "place").agg(nw.col(*_HERE).sum())
        above = (_onward(name, "slice", order_by="place") for name in _HERE)
        whole = (nw.col(name).sum().over("slice") for name in _HERE)
        steps = steps.with_columns(**dict(zip(STEP_COLUMNS[2:], chain(above, whole), strict=True)))
        table = pl.DataFrame({"slice": np.arange(len(self._summary)), **given})
        return self._summary.remote.dialect.join_small(steps, table, ["slice"]) if given else steps

    def _collected(self, found: AnyFrame) -> pl.DataFrame:
        return self._summary.remote.dialect.fetch(found).cast(pl.Float64)

    def _of_each_row(self, steps: AnyFrame) -> Array:
        values = steps.select("of_positive", "of_negative", its_slice="slice", its_place="place")
        table = self._scores.join(
            values,
            left_on=["slice", "place"],
            right_on=["its_slice", "its_place"],
            how=WITHOUT_LOOPS,
        )
        rows = self._summary.rows
        return cast(
            Array, RowValues(Lookup(table, self._summary.score_column), rows.slice, rows.positive)
        )


class _AlertCounts(AlertCounts):
    def _read(self, summary: Summary, counted: Array, groups: Array) -> None:
        own = cast("EngineSummary", summary)
        records = Records(own.scored_rows.frame.with_columns(slice=groups))
        self.whole = np.bincount(groups, records.weight * counted, len(own))[self._group]
        self._dialect = own.remote.dialect
        self._scores = (
            own.weighed(records, counted=counted)
            .select("slice", score=own.score_column, here=nw.col("w") * nw.col("counted"))
            .group_by("slice", "score")
            .agg(nw.col("here").sum())
            .with_columns(onward=_onward("here", "slice", order_by="score"))
        )

    def _find(self, limits: Array) -> Array:
        groups = np.broadcast_to(self._group, limits.shape)
        wanted = pl.DataFrame(
            {"slice": groups.ravel().astype(np.int64), "bound": limits.ravel().astype(float)}
        )
        distinct = wanted.unique().with_row_index("entry").cast({"entry": pl.Int64})
        onward, bound, score = nw.col("onward"), nw.col("bound"), nw.col("score")
        found = (
            self._dialect.join_small(self._scores, distinct, ["slice"])
            .filter(onward >= bound if self._is_floor else onward <= bound)
            .group_by("entry")
            .agg(score.max() if self._is_floor else score.min())
        )
        scores = distinct.join(self._dialect.fetch(found).cast({"entry": pl.Int64}), on="entry")
        placed = wanted.join(scores, on=["slice", "bound"], how="left", maintain_order="left")
        return placed["score"].to_numpy().reshape(limits.shape)


class _ClusterSums(ClusterSums):
    ns: ModuleType = nw

    def __init__(self, summary: "EngineSummary") -> None:
        self._summary = summary
        # A row's labels make a cluster where no other is given.
        self._cluster = "row" if summary.plan.cluster is UNIT_WEIGHT else "cluster"

    def squares(self, *values: Array) -> list[Array]:
        named = {f"v{i}": each for i, each in enumerate(values)}
        terms = {name: nw.col(name) * nw.col(name) for name in named}
        return list(
            _per_slice(
                self._summary, self._of_clusters(self._summary.rows, named), **terms
            ).values()
        )

    def products(self) -> dict[str, Array]:
        rows = self._summary.rows
        cells = self._of_clusters(rows, {cell: rows.cell == i for i, cell in enumerate(CELLS)})
        terms = {name: nw.col(a) * nw.col(b) for name, (a, b) in PRODUCTS.items()}
        return _per_slice(self._summary, cells, **terms)

    def changes(self, position: Array) -> Iterator[tuple[Array, Array]]:
        summary, unit = self._summary, ("slice", self._cluster)
        places = pl.DataFrame({"slice": summary.rows.slice, "position": position}).with_row_index()
        # The first record at each position of a slice stands for all that are there.
        first = places.select(pl.col("index").min().over("slice", "position")).to_series()
        moved = (
            _by_class(summary, at=position, first=first.to_numpy())
            .group_by(*unit, "at", "first")
            .agg(nw.col(*_HERE).sum())
        )
        running, before, after = {}, {}, {}
        for alert, silent, here in zip(("tp", "fp"), ("fn", "tn"), _HERE, strict=True):
            running[alert] = _onward(here, *unit, order_by="at")
            running[silent] = nw.col(here).cum_sum().over(*unit, order_by="at")
            before[alert], after[alert] = nw.col(alert), nw.col(alert) - nw.col(here)
            before[silent], after[silent] = nw.col(silent) - nw.col(here), nw.col(silent)
        opens = (before["fn"] + before["tn"] == 0).cast(nw.Int32)
        terms: dict[str, AnyExpr] = {}
        for name, (a, b) in PRODUCTS.items():
            was = before[a] * before[b]
            terms |= {f"start_{name}": was * opens, name: after[a] * after[b] - was}
        rows = moved.with_columns(**running).select(entry="first", **terms)
        found = summary.remote.by_entry(rows, len(position), **{n: nw.col(n).sum() for n in terms})
        found = found.cast(pl.Float64).fill_null(0)
        return ((found[f"start_{name}"].to_numpy(), found[name].to_numpy()) for name in PRODUCTS)

    def totals(self, **values: Array) -> ClusterTotals:
        rows = self._summary.rows

        def by_group(group: Array) -> AnyFrame:
            found = self._of_clusters(rows.with_columns(slice=pl.Series(group[rows.slice])), values)
            return found.select(*values, group="slice", cluster=self._cluster)

        return by_group

    def collected(self, found: AnyFrame) -> pl.DataFrame:
        return self._summary.remote.dialect.fetch(found).cast(pl.Float64)

    def _of_clusters(self, records: Records, values: dict[str, Array]) -> AnyFrame:
        weighed = {name: nw.col(name) * nw.col("w") for name in values}
        rows = self._summary.weighed(records, **values).select("slice", self._cluster, **weighed)
        return rows.group_by("slice", self._cluster).agg(nw.col(*values).sum())


def _quantile_bins(summary: "EngineSummary", bins: QuantileBins) -> Records:
    weight = nw.col("w")
    scores = (
        summary.weighed(summary.rows)
        .select("slice", "w", score=summary.score_column)
        .group_by("slice", "score")
        .agg(weight.sum())
        .with_columns(
            up_to=weight.cum_sum().over("slice", order_by="score"), whole=weight.sum().over("slice")
        )
        .with_columns(
            score_bin=bins.bin_of(ratio(nw.col("up_to") - weight, nw.col("whole"), nw)).floor()
        )
    )
    starts = summary.remote.dialect.fetch(
        scores.group_by("slice", "score_bin").agg(nw.col("score").min())
    ).drop_nulls()
    edges = np.full((len(summary), bins.count), np.inf)
    edges[tuple(starts.select("slice", "score_bin").cast(pl.Int64).to_numpy().T)] = starts["score"]
    # A bin that ties leave empty starts where the next one does.
    edges = np.minimum.accumulate(edges[:, ::-1], axis=1)[:, ::-1]
    rows = summary.split_at(edges).rows
    return rows.with_columns(score_bin=pl.Series(reached(rows, edges)))


IN_ENGINE: dict[type, Callable[["EngineSummary", Any], object]] = {
    ScoreCurve: lambda summary, _: _Curve(summary),
    Ranking: lambda summary, _: _AlertCounts(summary),
    Clusters: lambda summary, _: _ClusterSums(summary),
    QuantileBins: _quantile_bins,
}
