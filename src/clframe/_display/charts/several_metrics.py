"""One or several metrics as lines, which the charts of a sweep and of a trend share."""

from collections.abc import Sequence

import altair as alt
import polars as pl

from clframe._display import words
from clframe._display.charts import drawing
from clframe._display.result import POOLED, ResultTable
from clframe._spec.options import is_list
from clframe.errors import SchemaError


def choose(plot: str, metric: str | Sequence[str] | None, defaults: list[str]) -> list[str]:
    """Return the names of the metrics that a plot is to draw, and refuse more than it can."""
    if metric is None:
        return defaults
    names = list(map(str, metric)) if is_list(metric) else [str(metric)]
    if not 0 < len(names) <= len(drawing.PALETTE):
        raise SchemaError(
            f"plot.{plot} draws 1 to {len(drawing.PALETTE)} metrics, not {len(names)}. Name them, "
            f"as in plot.{plot}(table, ['recall', 'precision'])."
        )
    return names


class MetricLines:
    """How the metrics of a table's slices are divided among lines and panels.

    Several metrics take the colours, and each slice then gets a panel. If there are several models,
    those take the colours, and each metric gets panels of its own.
    """

    def __init__(
        self, plot: str, result: ResultTable, metrics: list[str], *, with_windows: bool = True
    ) -> None:
        self._result = result
        self._metrics = metrics
        self._has_several = len(metrics) > 1
        self.is_coloured_by_metric = self._has_several and result.model_names is None
        self._slice_title = result.slice_title(with_windows=with_windows)
        self._layout = drawing.assign_lines_and_panels(
            plot, result, is_colour_taken=self.is_coloured_by_metric, with_windows=with_windows
        )
        # The metrics share an axis, which is in percent only if all of them are.
        is_mixed = self._has_several and not all(map(words.is_percentage, metrics))
        self._format_like = "value" if is_mixed else metrics[0]
        self.title = ", ".join(map(words.heading, metrics))
        y_title = "Value" if self._has_several else drawing.safe_title(self.title)
        self.y = alt.Y("value:Q", title=y_title, axis=drawing.metric_axis(self._format_like))

    def points(self, *columns: pl.Series, **named_columns: pl.Series) -> pl.DataFrame:
        """Return a point for each row and metric, with these further columns of the rows."""
        return pl.concat(
            self._metric_points(metric).with_columns(*columns, **named_columns)
            for metric in self._metrics
        )

    def _metric_points(self, metric: str) -> pl.DataFrame:
        points = self._result.values_with_interval(metric).with_columns(**self._layout)
        if not self._has_several:
            return points
        heading = pl.lit(words.heading(metric))
        if self.is_coloured_by_metric:
            return points.with_columns(line=heading)
        slice_name = pl.when(pl.col("panel") != POOLED).then("panel")
        panel = pl.concat_str(heading, slice_name, separator=", ", ignore_nulls=True)
        return points.with_columns(panel=panel)

    def colour(self, points: pl.DataFrame) -> alt.Color:
        return drawing.line_colour(
            points, None if self.is_coloured_by_metric else self._slice_title
        )

    def tooltips(self, points: pl.DataFrame, position: alt.Tooltip) -> list[alt.Tooltip]:
        """Return the tooltips for a point's slice, its `position`, its metric and its value."""
        tooltips = [*drawing.segment_tooltips(self._slice_title), position]
        if self.is_coloured_by_metric:
            tooltips.append(alt.Tooltip("line:N", title="Metric"))
        value_tooltips = drawing.value_tooltips(points, self._format_like)
        if self._has_several:
            value_tooltips[0] = drawing.number_tooltip("value", self._format_like, "Value")
        return tooltips + value_tooltips
