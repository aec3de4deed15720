"""Charts of what changed: windows against their expected band, and the causes of a change."""

import altair as alt
import polars as pl

from clframe._display import words
from clframe._display.charts import drawing
from clframe._display.charts.drawing import Chart
from clframe._display.charts.report_charts import time_axis
from clframe._display.charts.thinning import MOST_ROWS
from clframe._display.result import read_kind, wrong_table
from clframe._spec.schema import ALL_KEYS_POOLED

_LOOKS = {
    "reference": (drawing.COLOURS[5], "circle"),
    "steady": (drawing.BLUE, "circle"),
    "worse": (drawing.VERMILION, "triangle-down"),
    "better": (drawing.COLOURS[2], "triangle-up"),
    "changed": (drawing.VERMILION, "diamond"),
    "missing": (drawing.VERMILION, "cross"),
    "inconclusive": (drawing.VERMILION, "square"),
    "outlier": (drawing.COLOURS[5], "diamond"),
    "unlabelled": ("#B0B0B0", "cross"),
    "no_evidence": ("#B0B0B0", "square"),
}
_CAUSES = {
    "from_mix": "Mix of segments",
    "from_prevalence": "Prevalence",
    "from_recall": "Recall",
    "from_fpr": "False positive rate",
}
_MOST_STEPS = 8


def monitor(table: object, metric: str | None) -> Chart:
    result = read_kind(table, "monitor", "monitor", "monitor(reference, every='1w')")
    if "window_start" not in result.table:
        raise wrong_table("monitor", "monitor(reference, every='1w')", "has no windows")
    known = result["metric"].unique(maintain_order=True).to_list()
    if metric is None:
        metric = "recall" if "recall" in known or not known else known[0]
    result = result.of_metric(metric if known else None)
    times, x = time_axis(result, "monitor")
    is_outlier = result.notes().str.contains("outlier")
    points = (
        result.measure("expected")
        .with_columns(
            **drawing.lay_out("monitor", result, colour_taken=True, with_windows=False),
            expected="value",
            value=result["value"],
            x=times,
            window=result.window_text(),
            status=pl.when(is_outlier)
            .then(pl.lit("outlier"))
            .otherwise(result["status"].cast(pl.String)),
        )
        .drop_nulls("x")
    )
    drawing.refuse_crowd("monitor", len(points), MOST_ROWS, "rows")
    is_open = pl.col("status") == "unlabelled"
    points = points.with_columns(
        judged=pl.when(~is_open).then("value"),
        **{end: pl.when(~is_open).then(end) for end in ("low", "high")},
    )
    name, base = drawing.plain(words.heading(metric)), alt.Chart().encode(x=x)
    y = alt.Y("value:Q", title=name, axis=drawing.axis(metric), scale=alt.Scale(zero=False))
    colour, shape = drawing.looks("status", _LOOKS, points["status"])
    is_alarm = "indexof(['worse', 'better', 'changed'], datum.status) >= 0"
    layers = [
        base.transform_filter("datum.status == 'unlabelled'").mark_rule(
            color="#B0B0B0", opacity=0.25, strokeWidth=8, aria=False
        ),
        base.transform_filter("datum.status == 'missing'")
        .mark_rule(color=drawing.VERMILION, opacity=0.35, strokeWidth=8)
        .encode(tooltip=[alt.Tooltip("window:N", title="Outage")]),
        base.mark_area(color=drawing.BLUE, opacity=0.15, aria=False).encode(
            y=alt.Y("low:Q", title=name), y2="high:Q"
        ),
        base.mark_line(color=drawing.BLUE, strokeWidth=1.5, aria=False).encode(
            y=alt.Y("judged:Q", title=name)
        ),
        base.mark_point(filled=True, opacity=1).encode(
            y=y,
            color=colour,
            shape=shape,
            size=alt.when(is_alarm).then(alt.value(110)).otherwise(alt.value(35)),
            tooltip=[
                *drawing.segment_tips(result.segment_title(with_windows=False)),
                alt.Tooltip("window:N", title="Window"),
                drawing.tip("value", metric),
                drawing.tip("expected", metric, "Expected"),
                alt.Tooltip("status:N", title="Status"),
            ],
        ),
    ]
    remarks = ["The band is what the reference makes ordinary."]
    remarks += ["A red bar is an outage."] * ("missing" in points["status"])
    remarks += ["An outlier is left out of the reference."] * ("outlier" in points["status"])
    return drawing.finish(
        layers, points, f"{words.heading(metric)} against the reference", remarks, drawing.WIDE
    )


def change(table: object) -> Chart:
    result = read_kind(table, "change", "explain_change", "explain_change(reference)")
    is_total = result["grouped_by"].cast(pl.String) == ALL_KEYS_POOLED
    if is_total.sum() != 1:
        raise wrong_table(
            "change", "explain_change(reference)", "does not have exactly one row 'all'"
        )
    total = result.table.filter(is_total).row(0, named=True)
    causes = pl.DataFrame(
        {"name": result.segments(), **{word: result[c] for c, word in _CAUSES.items()}}
    )
    name = (
        pl.col("variable")
        if is_total.all()
        else pl.format("{}: {}", "name", pl.col("variable").str.to_lowercase())
    )
    steps = (
        causes.filter(is_total if is_total.all() else ~is_total)
        .unpivot(index="name")
        .select(segment=name, step="value")
        .filter(pl.col("step") != 0)
        .sort(pl.col("step").abs(), descending=True, maintain_order=True)
    )
    if len(steps) > _MOST_STEPS + 1:
        rest = steps[_MOST_STEPS:].select(segment=pl.lit("All else"), step=pl.sum("step"))
        steps = pl.concat([steps[:_MOST_STEPS], rest])
    reached = pl.lit(total["before"], pl.Float64) + pl.col("step").cum_sum()
    steps = steps.with_columns(start=reached - pl.col("step"), value=reached)
    ends = [
        pl.DataFrame({"segment": word.title(), "value": pl.Series([total[word]], dtype=pl.Float64)})
        for word in ("before", "after")
    ]
    points = pl.concat([ends[0], steps, ends[1]], how="diagonal").with_columns(
        right=pl.max_horizontal("start", "value")
    )
    base = alt.Chart().encode(
        y=drawing.names_axis(points["segment"].to_list()),
        tooltip=[alt.Tooltip("segment:N", title="Cause"), drawing.tip("step", "change")],
    )
    x = alt.X(
        "value:Q",
        title="Value of the metric",
        scale=alt.Scale(zero=False, padding=30),
        axis=alt.Axis(tickCount=5),
    )
    of_steps, of_ends = (
        base.transform_filter(f"{negation}isValid(datum.step)") for negation in ("", "!")
    )
    colour = (
        alt.when("datum.step < 0")
        .then(alt.value(drawing.VERMILION))
        .otherwise(alt.value(drawing.BLUE))
    )
    layers = [
        of_steps.mark_bar().encode(x=x, x2="start:Q", color=colour),
        of_steps.mark_text(align="left", dx=4).encode(
            x="right:Q", text=alt.Text("step:Q", format="+.3f")
        ),
        of_ends.mark_tick(color="black", thickness=3, opacity=1).encode(x=x),
        of_ends.mark_text(align="left", dx=6, fontWeight="bold").encode(
            x=x, text=alt.Text("value:Q", format=".3f")
        ),
    ]
    remarks = ["The steps add up to the change, largest first."]
    return drawing.finish(layers, points, "Why it changed", remarks, (400, 26 * len(points)))
