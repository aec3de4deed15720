"""Charts of predicted against actual: the calibration curve and the confusion matrix."""

import altair as alt
import polars as pl

from clframe._display import words
from clframe._display.charts import drawing
from clframe._display.charts.drawing import Chart
from clframe._display.charts.thinning import MAX_CHART_ROWS
from clframe._display.result import ResultTable, read_result_for_plot, wrong_table_error
from clframe.errors import DataError

_MAX_CLASSES = 40
_MAX_CLASSES_WITH_COUNTS = 12

# These sizes are in pixels. A cell is a square of the confusion matrix.
_SMALL_MATRIX_SIZE = 180
_MIN_CELL_SIZE = 18
_CELL_SIZE_FOR_SHORT_COUNT = 44
_CELL_SIZE_FOR_FULL_COUNT = 60
_CHARACTER_WIDTH = 6


def calibration(table: object) -> Chart:
    """Return the observed share of positives against the predicted probability, for each slice."""
    result = read_result_for_plot(
        table, "calibration", kind="calibration", example_call="calibration()"
    )
    points = result.values_with_interval("observed").with_columns(
        **drawing.assign_lines_and_panels("calibration", result), x=result["predicted"]
    )
    if result.has("n"):
        points = points.with_columns(n=result["n"])
    points = drawing.prepare_curves(points.drop_nulls("x"))

    # Rare events never reach a probability of 1, and would huddle in a corner of the full scale.
    highest = points.select(pl.max_horizontal("x", "value", "high").max()).item()
    top = min(1.05 * (highest or 1), 1)
    scale = alt.Scale(domain=[0, top], nice=False)
    axis = drawing.metric_axis("observed")
    x = alt.X("x:Q", title="Predicted probability", scale=scale, axis=axis)
    y = alt.Y("value:Q", title="Observed share of positives", scale=scale, axis=axis)
    tooltips = [
        *drawing.segment_tooltips(result.slice_title()),
        drawing.number_tooltip("x", "predicted"),
        *drawing.value_tooltips(points, "observed"),
    ]
    if result.has("n"):
        tooltips.append(drawing.number_tooltip("n", "n"))
    colour = drawing.line_colour(points, result.slice_title())
    return drawing.assemble_chart(
        [drawing.dashed_diagonal(top), *drawing.curve_layers(points, x, y, colour, tooltips)],
        points,
        title="Calibration",
        remarks=["On the dashed line, probabilities are right."],
        size=drawing.SQUARE,
    )


def confusion(table: object) -> Chart:
    """Return a heat map of actual against predicted class, with a panel for each slice."""
    result = read_result_for_plot(
        table, "confusion", kind="confusion_matrix", example_call="confusion_matrix()"
    )
    # After `actual` comes a column `predicted_<class>` for each class.
    count_columns = result.table.columns[result.table.columns.index("actual") + 1 :]
    if len(count_columns) > _MAX_CLASSES:
        raise DataError(
            f"plot.confusion can show {_MAX_CLASSES} classes legibly, and the table has "
            f"{len(count_columns):,}. Merge rare classes, or draw "
            "plot.slices(df.clf.report(average='per_class'))."
        )
    classes = [
        words.visible_text(name.removeprefix("predicted_")) or "(empty)" for name in count_columns
    ]
    cells = _confusion_cells(result, count_columns, classes)

    has_room_for_counts = len(classes) <= _MAX_CLASSES_WITH_COUNTS
    min_cell_size = _CELL_SIZE_FOR_SHORT_COUNT if has_room_for_counts else _MIN_CELL_SIZE
    cell_size = max(_SMALL_MATRIX_SIZE // len(classes), min_cell_size)
    matrix_size = cell_size * len(classes)
    return drawing.assemble_chart(
        _confusion_layers(cells, classes, cell_size, result.slice_title()),
        cells,
        title="Confusion matrix",
        remarks=["Shade is the share of the actual class."],
        size=(matrix_size, matrix_size),
        shrink_panels=False,
    )


def _confusion_cells(
    result: ResultTable, count_columns: list[str], classes: list[str]
) -> pl.DataFrame:
    """Return a row for each slice, actual class and predicted class.

    The columns are `panel` and `segment` (both the slice's name), `actual`, `predicted`, `count`
    and `share`. The share is of the actual class, and is null if that class has no rows.
    """
    slice_names = result.slice_names()
    max_panels = min(drawing.MAX_PANELS, MAX_CHART_ROWS // len(classes) ** 2)
    drawing.refuse_too_many("confusion", slice_names.n_unique(), max_panels)

    actual = result["actual"].cast(pl.String)
    if result["actual"].dtype == pl.Boolean:
        # The names of the count columns have "True" and "False", as Python prints them.
        actual = actual.str.to_titlecase()
    actual = words.visible_series(actual).replace("", "(empty)")
    rows = pl.DataFrame({"panel": slice_names, "actual": actual})
    if rows.is_duplicated().any():
        raise wrong_table_error("confusion", "confusion_matrix()", "repeats a class within a slice")

    cells = pl.concat(
        rows.with_columns(predicted=pl.lit(label), count=result[column].cast(pl.Float64))
        for column, label in zip(count_columns, classes, strict=True)
    )
    share = pl.col("count") / pl.col("count").sum().over("panel", "actual")
    return cells.with_columns(segment="panel", share=share.fill_nan(None))


def _confusion_layers(
    cells: pl.DataFrame, classes: list[str], cell_size: int, slice_title: str
) -> list[alt.Chart]:
    """Return a layer of shaded squares, and one of their counts if the squares are large enough."""
    labels_fit_level = max(map(len, classes)) * _CHARACTER_WIDTH < cell_size
    base = alt.Chart().encode(
        x=alt.X(
            "predicted:N",
            title="Predicted",
            scale=alt.Scale(domain=classes),
            axis=alt.Axis(labelAngle=0 if labels_fit_level else -45, ticks=False, labelPadding=6),
        ),
        y=alt.Y(
            "actual:N",
            title="Actual",
            scale=alt.Scale(domain=cells["actual"].unique(maintain_order=True).to_list()),
            axis=alt.Axis(ticks=False, labelPadding=6),
        ),
        tooltip=[
            *drawing.segment_tooltips(slice_title),
            alt.Tooltip("actual:N", title="Actual"),
            alt.Tooltip("predicted:N", title="Predicted"),
            drawing.number_tooltip("count", "count"),
            drawing.number_tooltip("share", "recall", "Share of the actual class"),
        ],
    )
    shade = alt.Scale(domain=[0, 1], range=["#F1F6FA", drawing.BLUE], interpolate="rgb")
    squares = base.mark_rect(stroke="white").encode(
        fill=alt.Fill("share:Q", scale=shade, legend=None)
    )
    if cell_size < _CELL_SIZE_FOR_SHORT_COUNT:
        return [squares]

    count_format = ",.1~f" if cell_size >= _CELL_SIZE_FOR_FULL_COUNT else ".3~s"
    colour = alt.when("datum.share > 0.7").then(alt.value("white")).otherwise(alt.value("black"))
    counts = base.mark_text(fontSize=12).encode(
        text=alt.Text("count:Q", format=count_format), color=colour
    )
    return [squares, counts]
