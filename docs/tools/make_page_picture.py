"""Draws the top of a review page from synthetic data: `python docs/tools/make_page_picture.py`.

It needs Playwright and Chromium.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

import clframe

with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    review = Path(folder, "review.html")
    clframe.datasets.make_alerts(100_000, seed=0).clf(time="time").to_html(
        review,
        title="Synthetic card payments",
        by="country",
        every="1w",
        threshold=0.2,
        at_least={"recall": 0.5},
        challenger="challenger",
        search=["country", "channel"],
    )
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1000, "height": 900})
    page.goto(review.as_uri())
    page.screenshot(path=sys.argv[1] if sys.argv[1:] else Path(__file__).parents[1] / "page.png")
