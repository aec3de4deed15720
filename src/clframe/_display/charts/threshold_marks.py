"""The marks of a chosen threshold, or of a policy, on the chart of a sweep."""

from collections.abc import Mapping

import altair as alt
import polars as pl

from clframe._backends.frames import is_frame, table_to_polars
from clframe._display import words
from clframe._display.charts import drawing
from clframe._display.result import ResultTable
from clframe._spec import options
from clframe._spec.schema import GROUPED_BY, WINDOW
from clframe.errors import SchemaError, listing


def marked_thresholds(result: ResultTable, threshold: object) -> pl.Series:
    """Return for each row of a sweep the threshold to mark, or null if there is no finite one."""
    if threshold is None:
        return pl.Series(dtype=pl.Float64).clear(len(result.table))
    policy = _as_policy(threshold, result)
    keys = [name for name in policy.columns[:-1] if name != GROUPED_BY or result.has(GROUPED_BY)]
    dividing = [*result.keys, *filter(result.has, (GROUPED_BY, *WINDOW))]
    unknown = [name for name in keys if name not in dividing]
    if unknown:
        raise SchemaError(
            f"The policy has a threshold for each {listing(unknown)}, and the sweep is not divided "
            "by that. Make the sweep with the same by=."
        )

    def as_text(table: pl.DataFrame) -> pl.DataFrame:
        texts = {str(i): words.key_text(table[key].alias("key")) for i, key in enumerate(keys)}
        return pl.DataFrame({"all": pl.zeros(len(table), eager=True), **texts})

    marks = as_text(policy).with_columns(mark=policy["threshold"].cast(pl.Float64))
    if marks.drop("mark").is_duplicated().any():
        raise SchemaError("The policy has several thresholds for one slice. Keep one for each.")
    rows = as_text(result.table)
    joined = rows.join(marks, on=rows.columns, how="left", nulls_equal=True, maintain_order="left")
    return joined.select(pl.when(pl.col("mark").is_finite()).then("mark")).to_series()


def _as_policy(threshold: object, result: ResultTable) -> pl.DataFrame:
    """Return a number, a dict or a policy as a table of keys and then `threshold`."""
    if isinstance(threshold, Mapping) and len(result.keys) == 1:
        keys = pl.Series(result.keys[0], [str(key) for key in threshold], pl.String)
        numbers = [options.number(value, "Each of threshold=") for value in threshold.values()]
        return pl.DataFrame([keys, pl.Series("threshold", numbers, pl.Float64)])
    if not is_frame(threshold):
        return pl.DataFrame({"threshold": [options.number(threshold, "threshold")]})
    policy = table_to_polars(threshold)
    if "threshold" not in policy.columns:
        raise SchemaError("A policy needs a column 'threshold', as pick_threshold gives.")
    return policy[:, : policy.columns.index("threshold") + 1]


def threshold_mark_layers(colour: alt.Color | None) -> list[alt.Chart]:
    """Return a dashed line at each `mark`: in its line's colour, or else grey with its value."""
    marks = alt.Chart().transform_filter("isValid(datum.mark)")
    x = alt.X("mark:Q", title="Threshold")
    tooltip = alt.Tooltip("mark:Q", title="Chosen threshold", format=".7~g")
    if colour is not None:
        marks = marks.transform_aggregate(rows="count()", groupby=["line", "mark"])
        return [marks.mark_rule(strokeDash=[4, 4]).encode(x=x, color=colour, tooltip=tooltip)]
    marks = marks.transform_aggregate(rows="count()", groupby=["mark"]).encode(x=x)
    label = marks.mark_text(align="left", baseline="top", dx=4, color=drawing.GREY)
    return [
        marks.mark_rule(strokeDash=[4, 4], color=drawing.GREY).encode(tooltip=tooltip),
        label.encode(y=alt.value(4), text=alt.Text("mark:Q", format=".3~g")),
    ]
