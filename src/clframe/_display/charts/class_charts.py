"""Charts of predicted against actual: calibration and the confusion matrix."""

import altair as alt
import polars as pl

from clframe._display import words
from clframe._display.charts import drawing
from clframe._display.charts.drawing import Chart
from clframe._display.charts.thinning import MOST_ROWS
from clframe._display.result import read_kind, wrong_table
from clframe.errors import DataError

_MOST_CLASSES = 40


def calibration(table: object) -> Chart:
    result = read_kind(table, "calibration", "calibration", "calibration()")
    rows = result.measure("observed").with_columns(
        **drawing.lay_out("calibration", result), x=result["predicted"]
    )
    sizes = [drawing.tip("n", "n")] if result.has("n") else []
    rows = rows.with_columns(n=result["n"]) if sizes else rows
    points = drawing.drawable(rows.drop_nulls("x"))
    # Rare events never reach the top of the scale, and would huddle in a corner of it.
    highest = points.select(pl.max_horizontal("x", "value", "high").max()).item()
    top = min(1.05 * (highest or 1), 1)
    scale, percent = alt.Scale(domain=[0, top], nice=False), drawing.axis("observed")
    x = alt.X("x:Q", title="Predicted probability", scale=scale, axis=percent)
    y = alt.Y("value:Q", title="Observed share of positives", scale=scale, axis=percent)
    tips = [
        *drawing.segment_tips(result.segment_title()),
        drawing.tip("x", "predicted"),
        *drawing.value_tips(points, "observed"),
        *sizes,
    ]
    lines = drawing.curves(points, x, y, drawing.colour(points, result.segment_title()), tips)
    remarks = ["On the dashed line, probabilities are right."]
    return drawing.finish(
        [drawing.diagonal(top), *lines], points, "Calibration", remarks, drawing.SQUARE
    )


def confusion(table: object) -> Chart:
    result = read_kind(table, "confusion", "confusion_matrix", "confusion_matrix()")
    predicted = result.table.columns[result.table.columns.index("actual") + 1 :]
    if len(predicted) > _MOST_CLASSES:
        raise DataError(
            f"plot.confusion can show {_MOST_CLASSES} classes legibly, and the table has "
            f"{len(predicted):,}. Merge rare classes, or draw "
            "plot.slices(df.clf.report(average='per_class'))."
        )
    segments = result.segments()
    most = min(drawing.MOST_PANELS, MOST_ROWS // len(predicted) ** 2)
    drawing.refuse_crowd("confusion", segments.n_unique(), most)
    # Spelt as the predicted_ columns are, which is how Python prints a Boolean.
    actual = result["actual"].cast(pl.String)
    actual = actual.str.to_titlecase() if result["actual"].dtype == pl.Boolean else actual
    actual = words.visible(actual).replace("", "(empty)")
    rows = pl.DataFrame({"panel": segments, "actual": actual})
    if rows.is_duplicated().any():
        raise wrong_table("confusion", "confusion_matrix()", "repeats a class within a slice")
    classes = [
        words.visible_text(name.removeprefix("predicted_")) or "(empty)" for name in predicted
    ]
    count = pl.col("count")
    cells = pl.concat(
        rows.with_columns(predicted=pl.lit(label), count=result[name].cast(pl.Float64))
        for name, label in zip(predicted, classes, strict=True)
    ).with_columns(
        segment="panel", share=(count / count.sum().over("panel", "actual")).fill_nan(None)
    )
    side = max(180 // len(classes), 44 if len(classes) <= 12 else 18)
    upright = max(map(len, classes)) * 6 < side
    base = alt.Chart().encode(
        x=alt.X(
            "predicted:N",
            title="Predicted",
            scale=alt.Scale(domain=classes),
            axis=alt.Axis(labelAngle=0 if upright else -45, ticks=False, labelPadding=6),
        ),
        y=alt.Y(
            "actual:N",
            title="Actual",
            scale=alt.Scale(domain=actual.unique(maintain_order=True).to_list()),
            axis=alt.Axis(ticks=False, labelPadding=6),
        ),
        tooltip=[
            *drawing.segment_tips(result.segment_title()),
            alt.Tooltip("actual:N", title="Actual"),
            alt.Tooltip("predicted:N", title="Predicted"),
            drawing.tip("count", "count"),
            drawing.tip("share", "recall", "Share of the actual class"),
        ],
    )
    shade = alt.Scale(domain=[0, 1], range=["#F1F6FA", drawing.BLUE], interpolate="rgb")
    ink = alt.when("datum.share > 0.7").then(alt.value("white")).otherwise(alt.value("black"))
    layers = [
        base.mark_rect(stroke="white").encode(fill=alt.Fill("share:Q", scale=shade, legend=None))
    ]
    if side >= 44:
        spelling = ",.1~f" if side >= 60 else ".3~s"
        text = alt.Text("count:Q", format=spelling)
        layers.append(base.mark_text(fontSize=12).encode(text=text, color=ink))
    size = (side * len(classes), side * len(classes))
    remarks = ["Shade is the share of the actual class."]
    return drawing.finish(layers, cells, "Confusion matrix", remarks, size, shrink=False)
