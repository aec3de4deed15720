"""A Spark DataFrame or a DuckDB relation, whose rows never leave the engine."""

from collections.abc import Callable, Iterable, Sequence
from importlib.util import find_spec
from types import ModuleType
from typing import cast

import polars as pl

from clframe._backends.backend import REFERENCE_FLAG, Build, Frame
from clframe._backends.batches import summaries
from clframe._spec.iso_text import IsoText
from clframe._spec.plan import Field
from clframe._spec.types import AnyExpr, AnyFrame, Table
from clframe._stats.classes import Disagreement, TopRanks
from clframe._stats.confusion import Confusion
from clframe._stats.curve import CurveSums
from clframe._stats.expected_labels import ExpectedLabels
from clframe._stats.influence import InfluenceOfCells
from clframe._stats.populations import Population, Totals
from clframe._stats.probabilities import Losses, ScoreBins
from clframe._stats.score_shares import ScoreShares
from clframe._stats.summary import Request
from clframe.errors import SchemaError


class Engine(Frame):
    """`native` has the columns under plain names, so that no dot or quote in one needs escaping."""

    supported = (
        Confusion,
        Disagreement,
        TopRanks,
        ScoreShares,
        ExpectedLabels,
        Losses,
        ScoreBins,
        CurveSums,
        Population,
        Totals,
        InfluenceOfCells,
    )

    def __init__(self, frame: AnyFrame, engine: str) -> None:
        if find_spec("narwhals") is None:
            raise ImportError(
                f"{engine} needs narwhals, which comes with the extra clframe[{engine.lower()}]. "
                f"In a clone of clframe, run: pip install '.[{engine.lower()}]'"
            )
        self.engine = self.family = engine
        self._given, self.names = frame, list(frame.columns)
        plain = [f"c{i}" for i in range(len(self.names))]
        renaming = ", ".join(f"#{i + 1} as {name}" for i, name in enumerate(plain))
        self.native = frame.toDF(*plain) if engine == "Spark" else frame.project(renaming)
        self.used: dict[str, pl.DataType] = {}
        self._checks: list[Callable[[ModuleType], None]] = []
        """Queries that look for values that cannot be read. Each is given the module of those."""

    def refusal(self, what: str, fix: str | None = None) -> SchemaError:
        fetch = "pl.DataFrame(frame.toArrow())" if self.engine == "Spark" else "frame.pl()"
        return SchemaError(
            f"{what} does not run in {self.engine}. {f'{fix}; or e' if fix else 'E'}valuate in "
            f"polars, from parquet files with pl.scan_parquet or, if it is small, from {fetch}."
        )

    def _run(self, request: Request, build: Build) -> Table:
        from clframe._backends.engines import queries as module

        for check in self._checks:
            check(module)
        queries = module.Queries(self.engine, self.native, self.used, request)
        # A dry run, so that a wrong argument does not have to wait for the engine.
        build(summaries(request, pl.DataFrame(schema=queries.schema), None, queries.curve_sums))
        return build(summaries(request, queries.sums(), None, queries.curve_sums))

    def parsed_times(self, text: Field, iso: IsoText) -> Field:
        from clframe._backends.engines.native import NATIVE

        column = text.read.meta.output_name()
        name = f"{column}_time"
        if name not in self.used:
            self.native = NATIVE[self.engine].with_parsed_time(self.native, name, column, iso.zoned)
            self.used[name] = iso.dtype
            self._checks.append(
                lambda queries: queries.refuse_unreadable_times(self.native, column, iso)
            )
        return Field(text.name, iso.dtype, pl.col(name))

    def _stacked(self, other: Frame) -> Frame:
        import narwhals as nw

        assert isinstance(other, Engine)
        flagged = [
            nw.from_native(each._given).with_columns(nw.lit(each is other).alias(REFERENCE_FLAG))
            for each in (self, other)
        ]
        return Engine(nw.concat(flagged, how="diagonal").to_native(), self.engine)

    def elements(self, column: Field, count: int, places: Iterable[int]) -> tuple[Field, ...]:
        import narwhals as nw

        assert isinstance(column.dtype, pl.Array | pl.List)
        lists = nw.col(column.read.meta.output_name()).cast(
            nw.List(nw.Float32 if column.dtype.inner == pl.Float32 else nw.Float64)
        )
        self._checks.append(
            lambda queries: queries.refuse_other_lengths(self.native, lists, column, count)
        )
        dtype = pl.Float32() if column.dtype.inner == pl.Float32 else pl.Float64()
        return self._added(column, dtype, [lists.list.get(i) for i in places])

    def membership(self, column: Field, classes: Sequence[object]) -> tuple[Field, ...]:
        import narwhals as nw

        tags = nw.col(column.read.meta.output_name())
        self._checks.append(lambda queries: queries.refuse_stray_tags(self.native, column, classes))
        return self._added(
            column, pl.Boolean(), [tags.list.contains(cast(str, label)) for label in classes]
        )

    def grades(self, column: object, role: str) -> Field | None:
        import narwhals as nw

        found = self.field(column, role)
        if not isinstance(found.dtype, pl.Enum):
            return None
        places = {grade: i for i, grade in enumerate(found.dtype.categories)}
        ranked = (
            nw.col(found.read.meta.output_name())
            .cast(nw.String)
            .replace_strict(places, default=None, return_dtype=nw.Int32)
        )
        return self._added(found, pl.Int32(), [ranked])[0]

    def _added(
        self, origin: Field, dtype: pl.DataType, columns: Sequence[AnyExpr]
    ) -> tuple[Field, ...]:
        import narwhals as nw

        named = {f"added{len(self.used) + i}": column for i, column in enumerate(columns)}
        self.native = nw.from_native(self.native).with_columns(**named).to_native()
        self.used |= dict.fromkeys(named, dtype)
        return tuple(Field(origin.name, dtype, pl.col(name)) for name in named)

    def lazy(self) -> pl.LazyFrame:
        raise self.refusal("Reading a saved table or a policy")

    def _named(self, position: int) -> Field:
        import narwhals as nw

        name = f"c{position}"
        if self.engine == "Spark" and self.native.schema[name].dataType.simpleString() == "vector":
            from pyspark.ml.functions import vector_to_array

            self.native = self.native.withColumn(name, vector_to_array(self.native[name]))
        found = nw.from_native(self.native.select(name)).collect_schema()
        if found[name] == nw.Duration:
            raise self.refusal(f"The interval column {self.names[position]!r}", "Cast it to text")
        if found[name] == nw.Datetime:
            # A zoned column has no zone of its own there; the engine's setting must not lend one.
            zoned = found[name].time_zone is not None
            self.used[name] = pl.Datetime("us", "UTC" if zoned else None)
        else:
            # Such as a UUID, which is grouped by its text.
            self.used[name] = pl.String() if found[name] == nw.Unknown else found.to_polars()[name]
        return Field(str(self.names[position]), self.used[name], pl.col(name))

    def _expression(self, expression: pl.Expr, role: str) -> Field:
        raise self.refusal(
            f"The polars expression for {role}=",
            f"Add the column in {self.engine} and pass its name",
        )
