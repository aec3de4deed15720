"""Draws three plots from synthetic data: `python docs/tools/make_picture.py [file.png]`."""

import sys
from pathlib import Path

import altair as alt

import clframe
from clframe import plot

payments = clframe.datasets.make_alerts(100_000, seed=0).clf
charts = [
    plot.sweep(payments.sweep(ci=0.95), ["recall", "precision"]),
    plot.slices(payments.report(by="country", threshold=0.2, ci=0.95)),
    plot.roc(payments.sweep("all", by="channel")),
]
picture = alt.hconcat(
    *(chart.properties(width=250, height=200) for chart in charts),
    title=alt.Title(
        "Synthetic card payments. Bands and bars are 95% intervals.",
        orient="bottom",
        anchor="start",
        fontWeight="normal",
        fontSize=11,
    ),
).resolve_scale(color="independent")
target = (
    Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1].joinpath("picture.png")
)
picture.save(target, scale_factor=1.6)
