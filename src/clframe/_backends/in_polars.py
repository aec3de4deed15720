"""polars frames, eager and lazy."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from hashlib import sha256
from typing import Any, TypeAlias, cast

import polars as pl
import polars.selectors as cs

from clframe._backends.backend import (
    REFERENCE_FLAG,
    Backend,
    BatchResult,
    Combine,
    Finalize,
    Tabulate,
    Weigh,
)
from clframe._scan import decisions, rows, sums
from clframe._scan.batches import Batches
from clframe._scan.dialect import PolarsDialect, finalize_lazily
from clframe._spec import unstable
from clframe._spec.plan import Field
from clframe._spec.size_limits import refuse_huge_scan
from clframe._spec.types import Table
from clframe._spec.unstable import collect_by_size
from clframe._stats.records import key_columns
from clframe._stats.request import Request
from clframe._stats.summary import Summary

Parts: TypeAlias = Callable[[pl.DataFrame], Iterator[BatchResult]]
# A lazy frame is read once up to here. A longer one is counted before it is loaded.
_UNCOUNTED_ROWS = 50_000_000


class PolarsBackend(Backend):
    @abstractmethod
    def deliver(self, query: pl.LazyFrame, finish: Finalize) -> Table:
        """`finish(query.collect())`, as the kind of frame that came in."""

    def run(
        self, request: Request, tabulate: Tabulate[BatchResult], combine: Combine[BatchResult]
    ) -> Table:
        query, parts = self._query(request, tabulate)
        return self.deliver(query, lambda found: combine(parts(found)))

    def fingerprint(self, names: Sequence[Hashable]) -> str:
        fields = [self.field(name, "fingerprint") for name in sorted(names, key=str)]
        columns = self.select({str(i): each.expr for i, each in enumerate(fields)})
        as_text = columns.with_columns((cs.categorical() | cs.enum()).cast(pl.String))
        hashes = pl.struct(cs.all() - cs.object(), one=pl.lit(1)).hash(0)
        # In two halves, whose sums cannot overflow.
        halves = as_text.select(high=(hashes // 2**32).sum(), low=(hashes % 2**32).sum())
        return sha256(repr(halves.collect().row(0)).encode()).hexdigest()[:16]

    def _decided(self, request: Request, **carried: pl.Expr) -> pl.LazyFrame:
        query, parts = self._query(request, decisions.build_lookup_table)
        found, dialect = (
            finalize_lazily(query, lambda found: pl.concat(parts(found))),
            PolarsDialect(),
        )
        return cast(
            pl.LazyFrame, decisions.decide_rows(self.select, found, request, dialect, **carried)
        )

    def _query(
        self, request: Request, tabulate: Tabulate[BatchResult]
    ) -> tuple[pl.LazyFrame, Parts[BatchResult]]:
        """A query, and the way from its result to the parts of the table."""
        prepared = rows.prepare_rows(self.select, request, PolarsDialect())
        if request.needs_rows:
            first, whole = self._loading(prepared)
            return first, lambda kept: map(tabulate, summaries_of_rows(request, whole(kept)))
        summed = sums.aggregate(prepared, request, PolarsDialect())
        return summed, lambda found: map(tabulate, Batches(request, found).summaries())

    def _loading(self, prepared: pl.LazyFrame) -> tuple[pl.LazyFrame, Finalize]:
        """A query for the rows, and the way from its result to all of them."""
        return prepared, lambda kept: kept


def rows_of_work(height: int, width: int) -> int:
    """At most. In a wide frame, each column may be a class that has a row of its own."""
    return height * max(width // 10, 1)


def summaries_of_rows(request: Request, kept: pl.DataFrame) -> Iterator[Summary]:
    """From prepared rows that are all in memory."""
    slicing = request.plan.slicing
    keys = zip(key_columns(slicing), slicing.keys, strict=True)
    # The rows are grouped and then placed in their slices: hash their text only once.
    codes = (
        pl.col(n).cast(unstable.private_categorical()) for n, key in keys if key.dtype == pl.String
    )
    coded = collect_by_size(kept.lazy().with_columns(codes), len(kept))
    found = collect_by_size(sums.aggregate(coded.lazy(), request, PolarsDialect()), len(kept))
    return Batches(request, found).summaries(coded if request.needs_rows else None)


class InPolars(PolarsBackend):
    """What an eager and a lazy frame share."""

    library_name = "polars"

    def __init__(self, frame: pl.LazyFrame) -> None:
        self._frame = frame
        self._schema = frame.collect_schema()
        self.names = list(self._schema)

    def lazy(self) -> pl.LazyFrame:
        return self._frame

    def time_column_names(self) -> list[Hashable]:
        return [name for name, dtype in self._schema.items() if dtype in (pl.Date, pl.Datetime)]

    def draw_weighted_rows(self, request: Request, weigh: Weigh) -> Table:
        decided, own = self._with_own_columns(request)

        def drawn(found: pl.DataFrame) -> pl.DataFrame:
            return found.select(*own, weights := weigh(found)).drop_nulls(weights.name)

        return self.deliver(decided, drawn)

    def _with_own_columns(self, request: Request) -> tuple[pl.LazyFrame, list[pl.Expr]]:
        # Carried along, as a second scan of the same query need not keep the order of the first.
        carried = {f"input_{i}": pl.nth(i) for i in range(len(self.names))}
        names = zip(carried, self.names, strict=True)
        return self._decided(request, **carried), [pl.col(c).alias(str(name)) for c, name in names]

    def _stacked(self, other: Backend) -> Backend:
        casts, unusable = self._common_types(other)
        theirs = other.lazy().select(
            pl.nth(i)
            for i, name in enumerate(other.names)
            if name in self.names and name not in unusable
        )
        flagged = (
            each.cast(cast(Any, casts)).with_columns(pl.lit(each is theirs).alias(REFERENCE_FLAG))
            for each in (self.lazy(), theirs)
        )
        both = type(self)(pl.concat(flagged, how="diagonal"))
        both.unusable_columns = unusable
        return both

    def _field_at(self, position: int) -> Field:
        # By position, because pl.col would read "^s$" and "*" as patterns.
        name = str(self.names[position])
        return Field(name, self._schema[name], pl.nth(position))


class Lazy(InPolars):
    def deliver(self, query: pl.LazyFrame, finish: Finalize) -> Table:
        return finalize_lazily(query, finish)

    def run(
        self, request: Request, tabulate: Tabulate[BatchResult], combine: Combine[BatchResult]
    ) -> Table:
        # Only slices times thresholds outgrow their sums. Other tables keep the scan in their plan.
        is_long = request.plan.slicing.keys and request.plan.models[0].n_thresholds > 1
        if combine is not pl.concat or not is_long:
            return super().run(request, tabulate, combine)
        return unstable.map_whole_frame_in_parts(
            *self._query(request, cast(Tabulate[pl.DataFrame], tabulate))
        )

    def cache_columns(self, names: Sequence[Hashable], most: int) -> Backend:
        # The others keep their names and places, and take no memory.
        others = [str(name) for name in self.names if name not in names]
        blank = self._frame.with_columns(pl.lit(None).alias(name) for name in others)
        if len(kept := blank.head(most + 1).collect(engine="streaming")) > most:
            return self
        found = Eager(kept.lazy())
        found.unusable_columns = dict.fromkeys(
            others, "{role}= reads a column that it does not name."
        )
        return found

    def _loading(self, prepared: pl.LazyFrame) -> tuple[pl.LazyFrame, Finalize]:
        def whole(first: pl.DataFrame) -> pl.DataFrame:
            if len(first) <= _UNCOUNTED_ROWS:
                return first
            refuse_huge_scan(prepared.select(pl.len()).collect(engine="streaming").item())
            return prepared.collect(engine="streaming")

        return prepared.head(_UNCOUNTED_ROWS + 1), whole

    def rows_with_decisions(self, request: Request, added: Sequence[str]) -> Table:
        decided, own = self._with_own_columns(request)
        return decided.select(*own, *added)


class Eager(InPolars):
    @cached_property
    def _size(self) -> int:
        height = self.lazy().select(pl.len()).collect(engine="in-memory").item()
        return rows_of_work(height, len(self.names))

    def values_in_memory(self, column: Field) -> pl.Series:
        return self.lazy().select(column.expr).collect().to_series()

    def deliver(self, query: pl.LazyFrame, finish: Finalize) -> Table:
        return finish(collect_by_size(query, self._size))

    def rows_with_decisions(self, request: Request, added: Sequence[str]) -> Table:
        return self.lazy().collect().hstack(self._decided(request).select(added).collect())
