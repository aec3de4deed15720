"""A saved report or sweep as the source of statistics, in place of the rows that it came from."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import polars as pl

from clframe._backends.backend import Backend, Finish, Frame, Part, finished
from clframe._backends.in_polars import PolarsBackend
from clframe._saved import checks
from clframe._saved.columns import SavedColumns, read_saved
from clframe._saved.summary import SPENT, SavedSummary
from clframe._saved.thresholds import Candidates, OneThreshold
from clframe._scan import guards
from clframe._scan.rows import Polars, in_reference
from clframe._slicing import calendar
from clframe._slicing.layout import Layout
from clframe._spec.plan import NO_LABELS, Field, Labelling, Model, Plan, Reference, Slicing
from clframe._spec.roles import Columns
from clframe._spec.schema import AMOUNT_SUMS, CELLS, CLASS, DESIGNS, MODEL, ROW_COUNTS, SUMS
from clframe._spec.size_limits import refuse_endless_work, refuse_huge_result
from clframe._spec.types import Label, Table
from clframe._stats.confusion import Confusion, Costs
from clframe._stats.populations import AMOUNTS, SCORED, Population, Totals
from clframe._stats.records import SIDES, key_columns
from clframe._stats.statistic import Request, Statistic
from clframe._stats.summary import Summary
from clframe.errors import DataError, SchemaError, listing


class Saved(Backend):
    supported = (Confusion, Population, Totals)
    """The statistics that counts can give."""

    def __init__(
        self, table: Frame, roles: Mapping[str, object], is_metric: Callable[[str], bool]
    ) -> None:
        assert isinstance(table, PolarsBackend)
        self._table, self.columns = table, read_saved(Columns(table, roles), is_metric)
        self._read: set[str] = set()
        self.choice: OneThreshold | Candidates | None = None
        """Without one, every saved threshold is kept, each as a slice of its own."""
        self.counts_every_alert = False
        """Whether the labelled alerts must be all that there are."""

    def plan(
        self,
        columns: Columns,
        slicing: Slicing,
        model: Model,
        prevalence: object,
        *,
        with_variance: bool,
    ) -> Plan:
        found = self.columns.found
        for role in columns.roles.keys() & {"sample_weight", "cluster", "labelled_until", "amount"}:
            raise SchemaError(
                f"{role}= describes raw rows, and a saved table has only their counts. Pass it to "
                f"the report or sweep that you save, and here pass `{role}=None`."
            )
        if CLASS in found and prevalence is not None:
            raise SchemaError(
                "assume_prevalence= is for two classes. Keep one class, and drop class_label."
            )
        plan = Plan(
            Labelling(found.get(CLASS, NO_LABELS), declared=columns.declared_classes()),
            (model,),
            slicing,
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

    def refusal(self, what: str) -> SchemaError:
        return SchemaError(f"{what} cannot be had from counts. Call report on the raw rows.")

    def run(self, request: Request, part: Part, finish: Finish | None = None) -> Table:
        if not all(isinstance(statistic, self.supported) for statistic in request.statistics):
            raise self.refusal("This request")
        slicing = request.plan.slicing
        selection = self.columns.selection()
        selection |= dict(zip(key_columns(slicing), (k.values for k in slicing.keys), strict=True))
        if slicing.windows:
            selection["step"] = calendar.step_start(slicing.windows.time.read, slicing.windows)
        if isinstance(prevalence := request.plan.prevalence, Field):
            selection["prevalence"] = prevalence.values.cast(pl.Float64)
        if slicing.reference:
            selection |= _sides_of_reference(slicing.reference, self.columns)
        rows = self._table.lazy().select(**selection)
        if self.choice:
            rows = self.choice.with_wanted(self._table.lazy(), self.columns, selection)
        return self._table.deliver(
            rows, lambda found: finished(map(part, self._each_model(found, request)), finish)
        )

    def _each_model(self, rows: pl.DataFrame, request: Request) -> Iterator[Summary]:
        """In the order in which they first appear."""
        if MODEL not in rows or rows.is_empty():
            yield from self._summaries(rows, request, "" if MODEL in rows else None)
            return
        for (name,), own in rows.partition_by(MODEL, as_dict=True).items():
            yield from self._summaries(own, request, "(missing)" if name is None else name)

    def _summaries(
        self, rows: pl.DataFrame, request: Request, name: str | None
    ) -> Iterator[Summary]:
        request = request.with_plan(request.plan.alone(replace(request.plan.model, name=name)))
        plan, saved = request.plan, self.columns
        sums_cost = not plan.costs and any(isinstance(s, Costs) for s in request.statistics)
        rows = checks.finest_rows(rows, saved, {key.name for key in plan.slicing.keys})
        also = [*self._read & {*SUMS, *AMOUNT_SUMS}, *(["cost"] if sums_cost else [])]
        checks.check_counts(rows, also, for_intervals=plan.with_variance)
        checks.check_no_unmarked_totals(rows, saved)
        checks.check_each_case_once(rows, saved)
        checks.check_windows_fit(rows, plan.slicing)
        if plan.slicing.reference:
            checks.check_reference_fits(rows)
            guards.check_reference(rows, request, rows["n"] > 0)
            rows = rows.drop_nulls("reference")
        if self.counts_every_alert:
            checks.check_all_labelled(rows)
        rows = self.choice.rows(rows, saved) if self.choice else rows
        layout = Layout(rows, plan.slicing)
        if plan.slicing.overlaps:
            grid = rows.select(saved.never_summed).n_unique() if saved.never_summed else 1
            refuse_huge_result(slices=len(layout.slices), thresholds_or_classes=grid)
        tagged = layout.tag(rows.lazy()).collect()
        load = layout.load(tagged)
        if plan.slicing.overlaps:
            refuse_endless_work(int(load.sum()), len(tagged), len(load))
        for span in layout.batches(load, len(tagged), 1, request.together, are_sums=False):
            pooled = layout.placed(tagged, span)
            checks.check_same_grid(pooled, saved)
            sums = self._add_up(pooled, len(span), plan.labelling.declared)
            entries = sums.hstack(layout.slices[span.start : span.stop][sums["slice"]])
            is_swept = isinstance(self.choice, Candidates)
            yield SavedSummary.of_sums(request, entries, "design" in saved.found, is_swept=is_swept)

    def _add_up(
        self, pooled: pl.DataFrame, slices: int, class_order: tuple[Label, ...] | None
    ) -> pl.DataFrame:
        """One row for each slice, class and threshold, in order."""
        saved = self.columns
        summed = [name for name in (*ROW_COUNTS, *CELLS) if name in pooled.columns]
        design = pl.col("design") if "design" in saved.found else pl.lit(None, pl.String)
        words = {word: design.str.contains(word, literal=True).fill_null(False) for word in DESIGNS}
        # Files that were saved without one of these leave its sum unknown.
        optional = [
            name for name in (*SUMS, *AMOUNT_SUMS, "total_score", "cost") if name in pooled.columns
        ]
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
                *(
                    pl.col(name).filter(pl.col("reference") == side).sum().alias(prefix + name)
                    for side, prefix in (SIDES.items() if "reference" in pooled else ())
                    for name in (*ROW_COUNTS, *CELLS)
                ),
                pl.col(DESIGNS).any(),
                noted=pl.col("noted").fill_null(True).any(),
                noted_in_all=pl.col("noted").fill_null(False).all(),
            )
            .collect()
        )
        if sums.is_empty() and slices:
            sums = sums.clear(1).with_columns(
                pl.col("slice", *summed, *optional, "^.*__.*$").fill_null(0),
                noted=False,
                noted_in_all=False,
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


def _sides_of_reference(reference: Reference, saved: SavedColumns) -> dict[str, pl.Expr]:
    """Whether each saved window starts in the reference, and whether it ends there."""
    found = {"reference": in_reference(reference, Polars())}
    if reference.flag or "window_end" not in saved.found:
        return found
    end = saved.found["window_end"]
    last = replace(end, read=end.read.dt.epoch("us").sub(1).cast(pl.Datetime("us")))
    start, stop = (edge and replace(edge, time=last) for edge in (reference.start, reference.end))
    return found | {"ends_in_reference": in_reference(Reference(None, start, stop), Polars())}
