"""A summary whose rows stay in an engine, so that its kept records are sums of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl

from clframe._backends.engines.remote_rows import RemoteRows, as_records
from clframe._backends.engines.row_values import Bindings, RowValues
from clframe._backends.engines.statistics import IN_ENGINE
from clframe._classes import against_rest
from clframe._scan.sums import of_model
from clframe._spec.plan import Model
from clframe._spec.types import AnyExpr, AnyFrame, Array
from clframe._stats.operating_points import reached
from clframe._stats.ordering import group_of_each
from clframe._stats.records import CHAMPION, Records, model_prefix, without_prefix
from clframe._stats.statistic import Statistic
from clframe._stats.summary import Summary, WholeRecords


@dataclass(frozen=True, eq=False, kw_only=True)
class EngineSummary(Summary):
    remote: RemoteRows
    position: int
    """The model's, among all of the call."""
    champion_model: Model | None
    aggregates: dict[str, AnyExpr]
    """How each column of the sums is made."""
    schema: pl.Schema

    def _compute(self, statistic: Statistic[object]) -> object:
        if (in_engine := IN_ENGINE.get(type(statistic))) is None:
            return statistic.compute(self)
        return in_engine(replace(self), statistic)

    @property
    def score_column(self) -> str:
        is_champion = self.plan.model is self.champion_model
        return f"{CHAMPION if is_champion else model_prefix(self.position)}score"

    def weighed(self, records: Records, **values: Array) -> AnyFrame:
        """The rows of these records with `entry`, `slice`, their weight `w`, and these values."""
        bindings = Bindings()
        named = {name: bindings.expression(each) for name, each in values.items()}
        weight = bindings.expression(self._weight_of(records))
        rows = self.remote.joined(records, slice=records.slice, **bindings.columns)
        return bindings.applied(rows).with_columns(w=weight, **named)

    def of_each_row(self, name: str) -> Array:
        if name == "weight":
            return self._weight_of(self.rows)
        return RowValues.of(nw.col(self.score_column if name == "score" else name))

    def of_each_score(self, *terms: Callable[[AnyExpr], AnyExpr]) -> list[Array]:
        return [RowValues.of(term(nw.col(self.score_column))) for term in terms]

    def row_means(self, *values: Array, squared: bool = False) -> Sequence[Array]:
        wanted = {f"v{i}": each for i, each in enumerate(values) if isinstance(each, RowValues)}
        if not wanted:
            return values
        weight = nw.col("w") * nw.col("w") if squared else nw.col("w")
        terms = {name: nw.col(name) * weight for name in wanted} | {"w": weight}
        rows = self.weighed(self.rows, **wanted).select("entry", **terms)
        sums = self.remote.by_entry(rows, len(self.rows), **{n: nw.col(n).sum() for n in terms})
        # Rows with no money on them weigh nothing.
        means = sums.cast(pl.Float64).select((pl.exclude("w") / pl.col("w")).fill_nan(0))
        return [means[f"v{i}"].to_numpy() if f"v{i}" in wanted else v for i, v in enumerate(values)]

    def split_at(self, thresholds: Array, prefix: str = "") -> Summary:
        records, column = self.scored_rows, f"{prefix}score" if prefix else self.score_column
        first, last = (
            reached(records.of(prefix) if prefix else records, thresholds, end).astype(int)
            for end in (0, 1)
        )
        if not (is_split := last > first).any():
            return self
        sizes = (last - first + 1) * is_split
        owner = group_of_each(sizes)
        part = first[owner] + np.arange(len(owner)) - (np.cumsum(sizes) - sizes)[owner]
        edges, at = np.pad(thresholds, ((0, 0), (1, 1))), records.slice[owner]
        parts = records.frame[owner]
        for side, edge, is_new in (
            ("from", edges[at, part], part > first[owner]),
            ("below", edges[at, part + 1], part < last[owner]),
        ):
            name = f"{side}_{column}"
            before = parts[name].to_numpy() if name in parts else np.nan
            parts = parts.with_columns(
                pl.Series(name, np.where(is_new, edge, before), nan_to_null=True)
            )
        every = pl.concat(
            [records.frame.filter(~is_split), self._summed(parts)], how="diagonal_relaxed"
        )
        is_labelled = every["actual"].is_not_null()
        return replace(
            self,
            kept_rows=Records(every.filter(is_labelled)),
            unlabelled_rows=Records(every.filter(~is_labelled)),
        )

    def whole_rows(self, entries: Array, owner: Array, value: Array | None) -> WholeRecords:
        kept = np.flatnonzero(entries)
        records = Records(self.rows.frame[kept])
        is_right = records.positive == (records["decision"] > 0)
        values = np.zeros(len(kept)) if value is None else value[kept]
        clusters = ["cluster"] if self.plan.cluster else []
        rows = (
            self.weighed(records, owner=owner[records.slice], decision=is_right, value=values)
            .group_by("owner", "row", *clusters)
            .agg(
                nw.col("w").max(), nw.col("decision").min(), nw.col("value").sum(), classes=nw.len()
            )
        )
        weight, keys = nw.col("w"), ["owner", "decision", "classes"]
        sums = (
            rows.with_columns(squared=weight * weight)
            .group_by(*keys)
            .agg(
                n=nw.len(),
                weight=weight.sum(),
                squared_weight=nw.col("squared").sum(),
                lowest_row_weight=weight.min(),
                highest_row_weight=weight.max(),
            )
        )
        found = as_records(
            self.remote.dialect.fetch(sums)
            .drop_nulls("owner")
            .cast(pl.Float64)
            .with_row_index("record")
        )
        remote = RemoteRows(self.remote.dialect, rows, found.select(keys), weight)
        found = found.rename({"owner": "slice"}).cast({"decision": pl.Int8, "n": pl.Int64})
        return replace(self, remote=remote), found, RowValues.of(nw.col("value"))

    @np.errstate(all="ignore")
    def _weight_of(self, records: Records) -> Array:
        weight, total = self.remote.weight, "engine_weight"
        if self.plan.amount is not None and self.plan.weight is self.plan.amount:
            weight, total = weight * nw.col("amount"), "engine_amount"
        scale = np.where(records[total] > 0, records.weight / records[total], 0)
        return RowValues.of(weight) if (scale == 1).all() else RowValues.of(weight) * scale

    def _summed(self, parts: pl.DataFrame) -> pl.DataFrame:
        """The parts that have rows, with their own sums in place of their whole record's."""
        found = self.remote.by_entry(
            self.remote.joined(Records(parts)), len(parts), **self.aggregates
        )
        found = of_model(
            as_records(self.remote.dialect.as_in_polars(found, self.schema)), self.position
        )
        if self.plan.model is self.champion_model:
            found = without_prefix(found, CHAMPION)
        if "weight" not in found:
            found = found.with_columns(weight="n", squared_weight="n")
        if "scale" in parts:
            found = against_rest.rescaled(found.with_columns(parts["scale"]))
        return parts.with_columns(found).drop_nulls("n")
