import math
import os
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import sync_playwright

from clframe import DataError, SchemaError
from tests.helpers import CELLS, close, from_counts, one

READOUTS = (*CELLS, "accuracy", "recall", "precision", "mcc")


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if chromium is None:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-gpu", "--disable-quic"]
        )
        yield launched
        launched.close()


@pytest.fixture
def review(browser, tmp_path):
    """Writes a page and opens it offline. It must be small, fetch nothing and raise nothing."""
    context, faults = browser.new_context(offline=True), []
    path = tmp_path / "review.html"

    def write_and_open(frame, **arguments):
        frame.clf.to_html(path, **arguments)
        assert path.stat().st_size < 3_000_000
        page = context.new_page()
        page.set_default_timeout(10_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda sent: sent.url == path.as_uri() or faults.append(sent.url))
        page.goto(path.as_uri())
        return page

    yield write_and_open
    context.close()
    assert faults == []


def readout(page, name):
    value = page.locator(f"[data-readout='{name}']").get_attribute("data-value")
    return float(value) if value else None


def assert_explorer_equals_report(page, frame, **roles):
    assumed = "assumed" in page.inner_text("#explorer-base-rate")
    expected = one(
        frame.clf.report(
            threshold=readout(page, "threshold"),
            assume_prevalence=readout(page, "base-rate") if assumed else None,
            **roles,
        )
    )
    for name in READOUTS:
        assert readout(page, name) == close(expected[name]), name
        assert (page.inner_text(f"#explorer-{name}") == "undefined") == (expected[name] is None)


def drag(page, slider, share):
    page.locator(slider).scroll_into_view_if_needed()
    box = page.locator(slider).bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * share, box["y"] + box["height"] / 2, steps=3)
    page.mouse.up()


@pytest.mark.parametrize("kind", [pl.DataFrame.clone, pl.DataFrame.lazy, pl.DataFrame.to_pandas])
def test_both_sliders_and_the_picker_give_what_report_gives(kind, review, alerts):
    page = review(kind(alerts), by="country", time="time", every="1w", threshold=0.237)
    sections = page.locator("section").evaluate_all("all => all.map(each => each.id)")
    assert sections == ["verdict", "confusion", "segments", "trend", "curves", "explorer"]
    assert readout(page, "threshold") == 0.237
    assert_explorer_equals_report(page, alerts)
    for cell in CELLS:
        assert page.inner_text(f"[data-count={cell}]") == page.inner_text(f"#explorer-{cell}")
    for name in ("recall", "precision", "mcc"):
        assert page.inner_text(f"[data-metric={name}]") == page.inner_text(f"#explorer-{name}")

    drag(page, "#threshold", 0.7)
    assert readout(page, "threshold") == pytest.approx(0.7, abs=0.02)
    assert_explorer_equals_report(page, alerts)
    drag(page, "#base-rate", 0)
    assert readout(page, "base-rate") == 0.0001
    assert_explorer_equals_report(page, alerts)
    assert "accuracy trap" in page.inner_text("#explorer-remark")

    page.get_by_label("Segment", exact=True).select_option(label="BR")
    page.get_by_label("Threshold", exact=True).fill("1")
    assert readout(page, "precision") is None
    assert_explorer_equals_report(page, alerts.filter(country="BR"))
    page.get_by_label("Threshold", exact=True).press("ArrowLeft")
    assert 0.99 <= readout(page, "threshold") < 1
    page.get_by_role("button", name="Reset").click()
    assert (readout(page, "threshold"), readout(page, "base-rate")) == (
        0.237,
        close(alerts["y_true"].mean()),
    )


def test_the_verdict_on_predicted_labels(review):
    page = review(pl.DataFrame(from_counts(4, 20, 6, 970)))
    verdict = page.inner_text("#verdict")
    assert "caught 4 of 10 positives and missed 6. It raised 20 false alarms." in verdict
    assert "accuracy is 97.4%. Never alerting would score 99.0%." in verdict
    assert "Accuracy flatters" in verdict
    assert "need scores" in page.inner_text("#no-scores")
    assert page.locator("#explorer, #curves").count() == 0


@pytest.mark.parametrize(
    ("score", "threshold"),
    [
        ((300 + 550 * pl.col("y_score")).cast(pl.Int32), 612),
        ((pl.col("y_score") / (1 - pl.col("y_score"))).log(), -1.234),
        (1000 + pl.col("y_score") / 10, 1000.05),
        (pl.col("y_score").cast(pl.Float32) / 1000, 0.0007),
    ],
    ids=["points", "logits", "narrow", "tiny"],
)
def test_the_slider_is_on_the_scores_own_scale(score, threshold, review, alerts):
    frame = alerts.with_columns(y_score=score)
    page = review(frame, threshold=threshold, sample_weight="amount")
    assert readout(page, "threshold") == threshold
    assert_explorer_equals_report(page, frame, sample_weight="amount")
    low, high = (float(page.get_attribute("#threshold", end)) for end in ("min", "max"))
    assert frame["y_score"].is_between(low, high).mean() > 0.99
    assert high - low < 1.3 * (frame["y_score"].max() - frame["y_score"].min())
    drag(page, "#threshold", 0.3)
    drag(page, "#base-rate", 0.9)
    assert_explorer_equals_report(page, frame, sample_weight="amount")


@pytest.mark.parametrize("threshold", [math.inf, -math.inf, 7])
def test_infinite_and_constant_scores(threshold, review):
    frame = pl.DataFrame({"y_true": [1, 0, 1, 0], "y_score": [math.inf, -math.inf, 5, 5]})
    page = review(frame, threshold=threshold)
    assert readout(page, "threshold") == threshold
    assert_explorer_equals_report(page, frame)
    drag(page, "#threshold", 0.1)
    assert_explorer_equals_report(page, frame)


def test_a_policy_decides_the_verdict(review, alerts):
    by = (pl.col("amount") > 50).alias("large")
    policy = alerts.clf.pick_threshold(by=by)
    page = review(alerts, by=by, threshold=policy, time="time", every="1mo")
    assert page.inner_text("[data-count=tp]") == str(policy["tp"].sum())
    assert "the verdict above uses a policy's thresholds" in page.inner_text("#explorer")
    page.select_option("#segment", label="true")
    assert_explorer_equals_report(page, alerts.filter(by))


def test_no_positives_and_no_rows(review, alerts):
    negatives = alerts.filter(y_true=0)
    page = review(negatives.to_pandas(), by="channel", time="time", every="1mo")
    assert page.inner_text("[data-metric=recall]") == "undefined"
    assert "no positives" in page.inner_text("#verdict")
    assert_explorer_equals_report(page, negatives)
    drag(page, "#base-rate", 0.5)
    assert readout(page, "tn") is None
    assert_explorer_equals_report(page, negatives)
    page = review(alerts.clear(), by="channel", time="time", every="1mo")
    assert "nothing to judge" in page.inner_text("#verdict")
    assert_explorer_equals_report(page, alerts.clear())


def test_names_stay_text_and_the_page_fits_a_phone(review, alerts):
    names = ["<!--<script>", "</script><b>", "a.b", "it's", "{{ 1 + 1 }}", "東京"]
    key, title = "^<b>k.\"'$", "</title><b>March"
    values = pl.Series([*names, None]).gather(np.arange(len(alerts)) % 7).alias(key)
    page = review(alerts.hstack([values]), by=key, title=title, time="time", every="1w")
    assert (page.title(), page.inner_text("h1")) == (title, title)
    assert page.locator("b").count() == 0
    assert page.locator("option").all_inner_texts() == ["All rows", *names, "(missing)"]
    assert page.locator("#segment-table td:first-child").all_inner_texts()[:6] == names
    assert {*names} <= {*page.locator("#segments svg text").all_text_contents()}
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_thousands_of_segments_and_windows_are_capped_and_counted(review, alerts):
    name = pl.format("{}{}", (pl.col("customer") ** 2 // 5000), pl.lit("<" * 500)).alias("name")
    frame = alerts.with_columns(name)
    page = review(frame, by="name", time="time", every="1h", sample_weight="amount")
    assert f"leaves out {frame['name'].n_unique() - 100:,}" in page.inner_text("#segments")
    assert "latest 400 of 2,1" in page.inner_text("#trend")
    assert page.locator("option").count() == 101
    page.select_option("#segment", index=37)
    prefix = page.input_value("#segment").removesuffix("…")
    chosen = frame.filter(pl.col("name").str.starts_with(prefix))
    assert_explorer_equals_report(page, chosen, sample_weight="amount")


def test_what_is_too_costly_is_left_out_and_said(review, alerts, monkeypatch):
    monkeypatch.setattr("clframe._display.review.MOST_ROWS_RANKED", 1000)
    page = review(alerts.with_row_index("payment"), by="payment")
    assert "left out above 1,000 rows" in page.inner_text("#curves")
    assert "too many segments" in page.inner_text("#explorer")
    assert_explorer_equals_report(page, alerts)


def test_a_failed_write_leaves_the_old_page(alerts, tmp_path, monkeypatch):
    path = tmp_path / "review.html"
    path.write_text("last month")
    with pytest.raises(DataError, match="threshold="):
        alerts.clf.to_html(path, y_score="amount")

    def fill_the_disk(self, text, encoding):
        self.write_bytes(text[:100].encode(encoding))
        raise OSError("No space left on device")

    with monkeypatch.context() as patched:
        patched.setattr(Path, "write_text", fill_the_disk)
        with pytest.raises(OSError, match="No space"):
            alerts.clf.to_html(path)
    assert (path.read_text(), os.listdir(tmp_path)) == ("last month", ["review.html"])
    alerts.clf.to_html(str(path))
    assert path.read_text("utf-8").lstrip().startswith("<!doctype html>")


def test_bad_arguments(alerts, tmp_path):
    for path, arguments, advice in [
        (tmp_path, {}, "is a folder"),
        (tmp_path / "absent" / "review.html", {}, "no folder"),
        (None, {}, "must name a file"),
        (tmp_path / "review.html", {"title": 3}, "must be text"),
        (tmp_path / "review.html", {"every": "1w"}, "Add time="),
        (tmp_path / "review.html", {"by": "contry"}, "Did you mean 'country'"),
    ]:
        with pytest.raises(SchemaError, match=advice):
            alerts.clf.to_html(path, **arguments)
    assert os.listdir(tmp_path) == []
