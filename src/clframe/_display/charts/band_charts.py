"""The chart of a table of bands."""

import altair as alt
import polars as pl

from clframe._display import words
from clframe._display.charts import drawing
from clframe._display.charts.drawing import Chart
from clframe._display.result import read_kind

_MOST_BANDS = 50


def bands(table: object) -> Chart:
    result = read_kind(table, "bands", "bands", "bands()")
    points = result.measure("prevalence").with_columns(
        segment=words.key_text(result["band"]).fill_null("(the rest)"),
        panel=result.segments(),
        scores=pl.format(
            "{} to {}", *(result[f"score_{end}"].round_sig_figs(4) for end in ("low", "high"))
        ),
        reached=result["cumulative_recall"],
    )
    names = points["segment"].unique(maintain_order=True).to_list()
    drawing.refuse_crowd("bands", len(names), _MOST_BANDS, "bands")
    drawing.refuse_crowd("bands", points["panel"].n_unique(), drawing.MOST_PANELS)
    base = alt.Chart().encode(
        y=drawing.names_axis(names),
        tooltip=[
            alt.Tooltip("segment:N", title="Band"),
            alt.Tooltip("scores:N", title="Scores"),
            *drawing.value_tips(points, "prevalence"),
            drawing.tip("reached", "recall", "Recall down to here"),
        ],
    )
    title = "Share of the band that is positive"
    layers = [
        base.mark_bar(color=drawing.BLUE).encode(
            x=alt.X("value:Q", title=title, axis=drawing.axis("prevalence"))
        ),
        base.mark_rule(strokeWidth=2).encode(x=alt.X("low:Q", title=title), x2="high:Q"),
        drawing.undefined_marks(base),
    ]
    remarks, size = ["The most alerting band is first."], (300, 22 * max(len(names), 2))
    return drawing.finish(layers, points, "Prevalence by band", remarks, size, shrink=False)
