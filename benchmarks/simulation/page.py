"""How often the review page names a segment, when all are alike."""

import html
import re
import tempfile
from datetime import datetime
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
from scipy.special import expit

import clframe  # noqa: F401

CULPRIT = re.compile(r"(?:(?:the whole|got worse|changed|missing|jumped) in|left out:) country \d")


def healthy(segments, rows, seed, prevalence=0.2):
    """Thirteen weeks of like segments."""
    random = np.random.default_rng(seed)
    y_true = random.random(rows) < prevalence
    seconds = pl.Series(random.integers(91 * 86_400, size=rows) * 10**6).cast(pl.Duration("us"))
    return pl.DataFrame(
        {
            "country": "country " + pl.Series(random.integers(segments, size=rows)).cast(pl.String),
            "y_true": y_true.astype(np.int8),
            "y_score": expit(random.normal(2.2 * y_true - 1.6)),
            "time": datetime(2025, 1, 6) + seconds,
        }
    )


def first_screen(rows, **options):
    """The headline and then each finding, as text. No chart is drawn."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch("clframe._review.page.sections.render_svg"),
        mock.patch("clframe._review.page.changes.render_svg"),
        mock.patch("clframe._review.page.sections.report_charts"),
        mock.patch("clframe._review.page.write._curve_charts", return_value=[]),
    ):
        rows.clf.to_html(path := Path(folder, "page.html"), **options)
        top = path.read_text("utf-8").split('id="verdict"')[1].split("</section>")[0]
    said = re.findall(r'<p class="headline[^>]*>(.*?)</p>|<li[^>]*>(.*?) <a ', top)
    return [html.unescape(re.sub("<[^>]*>", "", "".join(fragments))) for fragments in said]


def like_segments(segments, rows_each, runs, prevalence=0.2, **options):
    """The share of pages that name one."""
    frames = (healthy(segments, segments * rows_each, seed, prevalence) for seed in range(runs))
    pages = (first_screen(rows, by="country", **options) for rows in frames)
    return np.mean([bool(CULPRIT.search(" ".join(said))) for said in pages])
