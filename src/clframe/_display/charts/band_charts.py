"""The chart of a result of `bands`, in which each row is a range of scores."""

import altair as alt
import polars as pl

from clframe._display import words
from clframe._display.charts import drawing
from clframe._display.charts.drawing import Chart
from clframe._display.result import read_result_for_plot

_MAX_BANDS = 50


def bands(table: object) -> Chart:
    """Return a bar for the share of positives in each band, with a panel for each slice."""
    result = read_result_for_plot(table, "bands", kind="bands", example_call="bands()")
    points = result.values_with_interval("prevalence").with_columns(
        segment=words.key_text(result["band"]).fill_null("(the rest)"),
        panel=result.slice_names(),
        scores=pl.format(
            "{} to {}",
            result["score_low"].round_sig_figs(4),
            result["score_high"].round_sig_figs(4),
        ),
        reached=result["cumulative_recall"],
    )
    band_names = points["segment"].unique(maintain_order=True).to_list()
    drawing.refuse_too_many("bands", len(band_names), _MAX_BANDS, "bands")
    drawing.refuse_too_many("bands", points["panel"].n_unique(), drawing.MAX_PANELS)

    base = alt.Chart().encode(
        y=drawing.segment_rows(band_names),
        tooltip=[
            alt.Tooltip("segment:N", title="Band"),
            alt.Tooltip("scores:N", title="Scores"),
            *drawing.value_tooltips(points, "prevalence"),
            drawing.number_tooltip("reached", "recall", "Recall down to here"),
        ],
    )
    x_title = "Share of the band that is positive"
    bars = base.mark_bar(color=drawing.BLUE).encode(
        x=alt.X("value:Q", title=x_title, axis=drawing.metric_axis("prevalence"))
    )
    intervals = base.mark_rule(strokeWidth=2).encode(x=alt.X("low:Q", title=x_title), x2="high:Q")
    return drawing.assemble_chart(
        [bars, intervals, drawing.undefined_labels(base)],
        points,
        title="Prevalence by band",
        remarks=["The riskiest band is first."],
        size=(300, drawing.height_of_rows(len(band_names))),
        shrink_panels=False,
    )
