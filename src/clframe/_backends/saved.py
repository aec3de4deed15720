"""A saved report or sweep as the source of statistics, in place of the rows that it came from."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import polars as pl

from clframe._backends import calendar, saved_checks
from clframe._backends.backend import Backend, Build, Frame
from clframe._backends.in_polars import PolarsBackend
from clframe._backends.layout import Layout
from clframe._backends.saved_columns import read_saved
from clframe._backends.saved_summary import SPENT, SavedSummary
from clframe._spec.plan import NO_LABELS, Field, Labelling, Model, Plan
from clframe._spec.roles import Columns
from clframe._spec.schema import AMOUNT_SUMS, CELLS, CLASS, DESIGNS, MODEL, ROW_COUNTS, SUMS
from clframe._spec.size_limits import refuse_huge_result
from clframe._spec.slices import Slices
from clframe._spec.types import Label, Table
from clframe._stats.confusion import Confusion, Costs
from clframe._stats.populations import AMOUNTS, SCORED, Population, Totals
from clframe._stats.records import key_columns
from clframe._stats.summary import Request, Statistic, Summary
from clframe.errors import DataError, SchemaError, listing


class Saved(Backend):
    supported = (Confusion, Population, Totals)

    def __init__(
        self, table: Frame, roles: Mapping[str, object], is_metric: Callable[[str], bool]
    ) -> None:
        if not isinstance(table, PolarsBackend):
            raise table.refusal("rollup")
        self._table, self.columns = table, read_saved(Columns(table, roles), is_metric)
        self._read: set[str] = set()

    def plan(
        self, columns: Columns, slices: Slices, prevalence: object, *, with_variance: bool
    ) -> Plan:
        found = self.columns.found
        for role in columns.roles.keys() & {"sample_weight", "cluster", "labelled_until", "amount"}:
            raise SchemaError(
                f"{role}= describes raw rows, and a saved table has only their counts. Pass it to "
                f"the report or sweep that you save, and here pass `{role}=None`."
            )
        if slices.every is not None and "window_start" not in found:
            raise SchemaError(
                "every= needs the column window_start, which this table lacks. Save it with "
                "every=, or rename its time column to window_start."
            )
        if CLASS in found and prevalence is not None:
            raise SchemaError(
                "assume_prevalence= is for two classes. Keep one class, and drop class_label."
            )
        slicing = slices.resolve(columns, time="window_start")
        plan = Plan(
            Labelling(found.get(CLASS, NO_LABELS), declared=columns.declared_classes()),
            (Model(),),
            replace(slicing, keys=tuple(key for key in slicing.keys if key.name != MODEL)),
            costs=columns.costs(),
            prevalence=columns.prevalence(prevalence),
            with_variance=with_variance,
        )
        if plan.cost_columns:
            raise SchemaError(
                "rollup can take only numbers as costs=. For costs from a column, save the table "
                "with 'cost' among its metrics, and call rollup without costs=."
            )
        return plan

    def require(
        self,
        statistics: Sequence[Statistic[object]],
        formula: pl.Expr,
        needed: Sequence[str],
        name: str,
        plan: Plan,
    ) -> None:
        """Refuse a metric whose formula reads what the saved columns cannot give."""
        found, reads = self.columns.found, set(formula.meta.root_names())
        statistic = statistics[0]
        if not isinstance(statistic, self.supported):
            raise self.refusal(name)
        if SCORED in statistics:
            SCORED.require(plan, name)
        if AMOUNTS in statistics and plan.prevalence is not None:
            raise self.refusal(f"{name} under assume_prevalence=")
        if (
            plan.with_variance
            and (AMOUNTS in statistics or statistic.needs_score)
            and "threshold" not in reads
        ):
            raise self.refusal(f"An interval for {name}")
        if absent := [column for column in needed if column not in found]:
            raise SchemaError(
                f"{name} is had from the saved {listing(needed)}, and this table lacks "
                f"{listing(absent)}. Save it with those among its metrics."
            )
        self._read |= set(needed)
        if "threshold" in reads - found.keys():
            raise SchemaError(f"{name} needs a column 'threshold'. Add it, before the counts.")
        adds_up = "cost" in found and not plan.prevalence and reads <= SPENT.keys()
        if isinstance(statistic, Costs) and not (plan.costs or adds_up):
            raise SchemaError(
                f"{name} cannot be had from these columns: only a saved 'cost' adds up, and not "
                "under assume_prevalence=. Pass costs= as numbers, or call report on the raw rows."
            )

    def refusal(self, what: str, fix: str | None = None) -> SchemaError:
        return SchemaError(f"{what} cannot be had from counts. Call report on the raw rows.")

    def _run(self, request: Request, build: Build) -> Table:
        slicing = request.plan.slicing
        selection = self.columns.selection()
        selection |= dict(zip(key_columns(slicing), (k.values for k in slicing.keys), strict=True))
        if slicing.windows:
            selection["step"] = calendar.step_start(slicing.windows.time.read, slicing.windows)
        if isinstance(prevalence := request.plan.prevalence, Field):
            selection["prevalence"] = prevalence.values.cast(pl.Float64)
        rows = self._table.lazy().select(**selection)
        return self._table.deliver(rows, lambda found: build(self._each_model(found, request)))

    def _each_model(self, rows: pl.DataFrame, request: Request) -> Iterator[Iterator[Summary]]:
        """In the order in which they first appear."""
        if MODEL not in rows or rows.is_empty():
            yield self._summaries(rows, request, "" if MODEL in rows else None)
            return
        for (name,), own in rows.partition_by(MODEL, as_dict=True).items():
            yield self._summaries(own, request, "(missing)" if name is None else name)

    def _summaries(
        self, rows: pl.DataFrame, request: Request, name: str | None
    ) -> Iterator[Summary]:
        request = request.with_plan(request.plan.alone(replace(request.plan.model, name=name)))
        plan, saved = request.plan, self.columns
        sums_cost = not plan.costs and any(isinstance(s, Costs) for s in request.statistics)
        rows = saved_checks.finest_rows(rows, saved, {key.name for key in plan.slicing.keys})
        also = [*self._read & {*SUMS, *AMOUNT_SUMS}, *(["cost"] if sums_cost else [])]
        saved_checks.check_counts(rows, also, for_intervals=plan.with_variance)
        saved_checks.check_no_unmarked_totals(rows, saved)
        saved_checks.check_each_case_once(rows, saved)
        saved_checks.check_windows_fit(rows, plan.slicing)
        layout = Layout(rows, plan.slicing)
        if plan.slicing.overlaps:
            grid = rows.select(saved.never_summed).n_unique() if saved.never_summed else 1
            refuse_huge_result(slices=len(layout.slices), thresholds_or_classes=grid)
        for span, (pooled,) in layout.batches([layout.tag(rows.lazy()).collect()]):
            saved_checks.check_same_grid(pooled, saved)
            sums = self._add_up(pooled, len(span), plan.labelling.declared)
            slices = sums.hstack(layout.slices[span.start : span.stop][sums["slice"]])
            yield SavedSummary.of_sums(request, slices, "design" in saved.found)

    def _add_up(
        self, pooled: pl.DataFrame, slices: int, class_order: tuple[Label, ...] | None
    ) -> pl.DataFrame:
        """One row for each slice, class and threshold, in order."""
        saved = self.columns
        summed = [name for name in (*ROW_COUNTS, *CELLS, "cost") if name in pooled.columns]
        design = pl.col("design") if "design" in saved.found else pl.lit(None, pl.String)
        words = {word: design.str.contains(word, literal=True).fill_null(False) for word in DESIGNS}
        # Files that were saved without one of these leave its sum unknown.
        optional = [name for name in (*SUMS, *AMOUNT_SUMS, "total_score") if name in pooled.columns]
        if "prevalence" in pooled:
            words["total_prevalence"] = pl.col("prevalence") * pl.sum_horizontal(CELLS)
            summed.append("total_prevalence")
        sums = (
            pooled.lazy()
            .with_columns(**words)
            .group_by("slice", *saved.never_summed)
            .agg(
                pl.col(summed).sum(),
                *(pl.when(~pl.col(name).has_nulls()).then(pl.sum(name)) for name in optional),
                pl.col(DESIGNS).any(),
                noted=pl.col("noted").fill_null(True).any(),
                noted_in_all=pl.col("noted").fill_null(False).all(),
            )
            .collect()
        )
        if sums.is_empty() and slices:
            sums = sums.clear(1).with_columns(
                pl.col("slice", *summed, *optional).fill_null(0), noted=False, noted_in_all=False
            )
        order = [pl.col(name) for name in saved.never_summed]
        if class_order is not None and "class_label" in saved.found:
            place = {label: i for i, label in enumerate(class_order)}
            seen = sums["class_label"].drop_nulls().unique()
            if strays := [label for label in seen if label not in place]:
                raise DataError(
                    f"class_label has {listing(strays)}. Add them to labels=, or drop it."
                )
            order[0] = order[0].replace_strict(
                seen, [place[c] for c in seen], return_dtype=pl.Int64
            )
        return sums.sort("slice", *order, nulls_last=True)
