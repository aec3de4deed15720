"""`rollup`: coarser slices from saved counts, as the raw rows would have given them."""

from typing import Any

import numpy as np
import polars as pl

from clframe._backends import saved_checks as rollup_checks
from clframe._backends.layout import Layout
from clframe._backends.saved_columns import Saved, read_saved
from clframe._metrics import registry
from clframe._metrics.values import restate
from clframe._spec.plan import CELLS, TALLIES, Slicing, refuse_huge_result
from clframe._spec.policy import missing_as_null
from clframe._spec.roles import Columns
from clframe._spec.slices import Slices
from clframe._stats import calendar
from clframe._stats.confusion import with_fixed_costs
from clframe._tables import metric_columns
from clframe._tables.assembly import assemble
from clframe._tables.metric_spec import Measures, Values
from clframe._tables.report import DESIGNS, count_columns
from clframe.errors import DataError, SchemaError, listing


def rollup(columns: Columns, slices: Slices, values: Values) -> Any:
    columns.source.require_polars("rollup")
    for role in columns.roles.keys() & {"sample_weight", "cluster"}:
        raise SchemaError(
            f"{role}= describes raw rows, and rollup has only their counts. Pass it to the report "
            "or sweep that you save, and not here."
        )
    saved = read_saved(columns, lambda name: registry.lookup(name) is not None)
    if slices.every is not None and "window_start" not in saved.found:
        raise SchemaError(
            "every= needs the column window_start, which this table lacks. Save it with every=, or "
            "rename its time column to window_start."
        )
    slicing = slices.resolve(columns, time="window_start")
    measures = _countable(values.resolve(columns), saved, columns)
    sums_cost = "costs" not in columns.roles and any(
        a.metric.name == "cost" for a in measures.asked
    )
    selection = saved.selection()
    selection |= dict(zip(slicing.key_columns, map(missing_as_null, slicing.keys), strict=True))
    if slicing.windows:
        selection["step"] = calendar.step_start(slicing.windows.time.read, slicing.windows)
    class_order = columns.roles.get("labels")

    def finish(rows: pl.DataFrame) -> pl.DataFrame:
        rows = rollup_checks.finest_rows(rows, saved, {key.name for key in slicing.keys})
        rollup_checks.check_counts(
            rows, for_intervals=measures.tail is not None, for_cost=sums_cost
        )
        rollup_checks.check_each_case_once(rows, saved)
        rollup_checks.check_windows_fit(rows, slicing)
        layout = Layout(rows, slicing)
        grid = rows.select(saved.never_summed).n_unique() if saved.never_summed else 1
        if slicing.overlaps:
            refuse_huge_result(slices=len(layout.slices), thresholds_or_classes=grid)
        tables = []
        for span, (pooled,) in layout.batches([layout.tag(rows.lazy()).collect()]):
            rollup_checks.check_same_grid(pooled, saved)
            sums = _add_up(pooled, len(span), saved, class_order)
            own = layout.slices[span.start : span.stop]
            tables.append(_table(own, sums, saved, slicing, measures, sums_cost))
        return pl.concat(tables)

    return columns.source.deliver(columns.source.lazy().select(**selection), finish)


def _countable(measures: Measures, saved: Saved, columns: Columns) -> Measures:
    """Refuse the metrics that the saved columns cannot give."""
    prices_counts = len(measures.method.fixed_costs) == len(CELLS)
    if "costs" in columns.roles and not prices_counts:
        raise SchemaError(
            "rollup can take only numbers as costs=. For costs from a column, save the table with "
            "'cost' among its metrics, and call rollup without costs=."
        )
    for each in measures.asked:
        needs, name = each.metric.needs, each.column
        has_saved_cost = name == "cost" and "cost" in saved.found and not measures.method.prevalence
        if not each.metric.at_threshold:
            raise SchemaError(f"{name} cannot be had from counts. Call report on the raw rows.")
        if needs == "threshold" and "threshold" not in saved.found:
            raise SchemaError(f"{name} needs a column 'threshold'. Add it, before the counts.")
        if needs == "costs" and not (prices_counts or has_saved_cost):
            raise SchemaError(
                f"{name} cannot be had from these columns: only a saved 'cost' adds up, and not "
                "under assume_prevalence=. Pass costs= as numbers, or call report on the raw rows."
            )
    if "class_label" in saved.found and measures.method.prevalence is not None:
        raise SchemaError(
            "assume_prevalence= is for two classes. Keep one class, and drop class_label."
        )
    return measures


def _add_up(pooled: pl.DataFrame, slices: int, saved: Saved, class_order: Any) -> pl.DataFrame:
    """One row for each slice, class and threshold, in order."""
    summed = [name for name in (*TALLIES, *CELLS, "cost") if name in pooled.columns]
    design = pl.col("design") if "design" in saved.found else pl.lit(None, pl.String)
    words = {word: design.str.contains(word, literal=True).fill_null(False) for word in DESIGNS}
    sums = (
        pooled.lazy()
        .with_columns(**words)
        .group_by("slice", *saved.never_summed)
        .agg(pl.col(summed).sum(), pl.col(DESIGNS).any())
        .collect()
    )
    if sums.is_empty() and slices:
        sums = sums.clear(1).with_columns(pl.col("slice", *summed).fill_null(0))
    order = [pl.col(name) for name in saved.never_summed]
    if class_order is not None and "class_label" in saved.found:
        place = {label: i for i, label in enumerate(class_order)}
        seen = sums["class_label"].drop_nulls().unique()
        if strays := [label for label in seen if label not in place]:
            raise DataError(f"class_label has {listing(strays)}. Add them to labels=, or drop it.")
        order[0] = order[0].replace_strict(seen, [place[c] for c in seen], return_dtype=pl.Int64)
    return sums.sort("slice", *order, nulls_last=True)


def _table(
    slices: pl.DataFrame,
    sums: pl.DataFrame,
    saved: Saved,
    slicing: Slicing,
    measures: Measures,
    sums_cost: bool,
) -> pl.DataFrame:
    prevalence, at = measures.method.prevalence, sums["slice"]
    # Tallies come with every saved row, so each new row is described as a slice of its own.
    described = sums.select(
        *TALLIES, positives=pl.col("tp") + pl.col("fn"), negatives=pl.col("fp") + pl.col("tn")
    )
    if "partial" in slices.columns:
        described = described.with_columns(slices["partial"].gather(at))
    counts = sums.with_columns(
        *(pl.col(cell).alias(f"squares_{cell}") for cell in CELLS),
        slice=pl.Series(np.arange(len(sums))),
    )
    spent = {f"spent_{cell}": pl.lit(0.0) for cell in CELLS} | {"spent_tp": pl.col("cost")}
    priced = counts.with_columns(**spent) if sums_cost else counts
    priced = with_fixed_costs(priced, measures.method.fixed_costs)
    measured = metric_columns.of_counts(restate(priced, prevalence), measures)

    design: str | pl.Series = ""
    if "design" in saved.found or prevalence is not None:
        words = [pl.when(word).then(pl.lit(word)) for word in DESIGNS]
        joined = pl.concat_str(words, separator=", ", ignore_nulls=True).replace("", None)
        design = sums.with_columns(restated=prevalence is not None).select(joined).to_series()
    columns = [
        *(sums[name] for name in saved.never_summed),
        *count_columns(described, counts, design, prevalence),
        *metric_columns.in_order(measured, measures),
    ]
    return assemble(slicing, slices, at, columns)
