"""The areas under ROC and precision-recall curves, as their charts show them."""

from dataclasses import dataclass

import altair as alt
import polars as pl

from clframe._display.result import POOLED, ResultTable

_LINE_HEIGHT = 13
# A curve is coarse if one step holds over this share of the positives, and over this many.
_LARGE_STEP = 0.2
_FEW_POSITIVES = 5


@dataclass(frozen=True, eq=False)
class Area:
    """A metric that is the area under a curve."""

    metric: str
    abbreviation: str
    height: pl.Expr
    """The height of the strip between a point and the one before it."""

    def named_in(self, points: pl.DataFrame, result: ResultTable) -> pl.DataFrame:
        """Return the sorted points of curves, with each curve's area.

        With one panel, the area joins the name of the `line`, so that the legend shows it. A legend
        serves all panels, so with several the area is in the column `area`, to be written in each.
        """
        text = pl.col("segment").replace_strict(self._texts(points, result), return_dtype=pl.String)
        if points["panel"].n_unique() > 1:
            # The labels of a panel's lines stand one above the other.
            line_number = pl.col("line").is_first_distinct().cum_sum().over("panel")
            return points.with_columns(area=text, area_offset=-_LINE_HEIGHT * line_number.cast(int))
        is_unnamed = pl.col("line").is_in(["", POOLED]) & (pl.col("line").n_unique() == 1)
        line = pl.when(is_unnamed).then(text).otherwise(pl.format("{}: {}", "line", text))
        return points.with_columns(line=line, is_area_in_legend=True)

    def _texts(self, points: pl.DataFrame, result: ResultTable) -> dict[str, str]:
        """Return the area of each segment as text: the table's own, or else that of its curve."""
        if self.metric in result.metrics:
            exact = pl.DataFrame({"segment": result.slice_names(), "area": result[self.metric]})
            areas = exact.group_by("segment").agg(pl.col("area").max())
        else:
            strips = pl.col("x").diff() * self.height
            areas = points.drop_nulls("value").group_by("segment").agg(area=strips.sum())
        texts = dict.fromkeys(points["segment"].unique(), f"no {self.abbreviation}")
        return texts | {
            segment: f"{self.abbreviation} {area:.3f}"
            for segment, area in areas.drop_nulls().rows()
        }

    def remark(self, result: ResultTable) -> str | None:
        """Return a warning that the area depends on the thresholds, unless the table has it."""
        if self.metric in result.metrics:
            return None
        recall = result.values_with_interval("recall")["value"]
        rows = pl.DataFrame({"recall": recall, "slice": result.slice_names(), "tp": result["tp"]})
        step = pl.col("recall", "tp").sort().diff().max()
        steps = rows.group_by("slice").agg(step)
        if ((steps["recall"] > _LARGE_STEP) & (steps["tp"] > _FEW_POSITIVES)).any():
            return f'The steps are coarse, so {self.abbreviation} may be far off. Try sweep("all").'
        return f'{self.abbreviation} is of the curve as drawn, and exact for sweep("all").'


ROC_AUC = Area("roc_auc", "AUC", (pl.col("value") + pl.col("value").shift()) / 2)
AVERAGE_PRECISION = Area("average_precision", "AP", pl.col("value"))


def area_labels(colour: alt.Color) -> alt.Chart:
    """Return a layer that writes each curve's `area` in the lower right corner of its panel."""
    labels: alt.Chart = (
        alt.Chart()
        .transform_aggregate(rows="count()", groupby=["line", "area", "area_offset"])
        .mark_text(align="right", dx=-4, dy=alt.expr("datum.area_offset"), fontWeight="bold")
        .encode(x=alt.datum(1), y=alt.datum(0), text="area:N", color=colour)
    )
    return labels
