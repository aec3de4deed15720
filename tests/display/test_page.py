import json
import math
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import sync_playwright
from pypdf import PdfReader

from clframe import DataError, SchemaError
from tests.helpers import CELLS, close, from_counts, one
from tests.scan.test_classes import CLASSES, LABELS, animals

READOUTS = (*CELLS, "accuracy", "recall", "precision", "mcc")


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("chromium is not on PATH")
    arguments = ["--disable-gpu", "--disable-quic"]
    with (
        sync_playwright() as p,
        p.chromium.launch(executable_path=chromium, args=arguments) as launched,
    ):
        yield launched


@pytest.fixture
def review(browser, tmp_path):
    """Writes a page and opens it offline. It must be small, fetch nothing and raise nothing."""
    context, faults = browser.new_context(offline=True), []
    path = tmp_path / "review.html"

    def write_and_open(frame, **arguments):
        frame.clf.to_html(path, **arguments)
        assert path.stat().st_size < 5_000_000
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
    assert sections == [
        *("verdict", "confusion", "segments", "trend", "changes"),
        *("curves", "bands", "explorer", "audit"),
    ]
    assert (
        page.locator("nav a").evaluate_all("all => all.map(a => a.hash.slice(1))") == sections[1:]
    )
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
    assert "finds 4 of 10 positives, and raises 20 false alarms." in verdict
    assert "accuracy is 97.4%. A constant guess would score 99.0%." in verdict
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
    assert page.inner_text("#explorer-tp") == str(policy["tp"].sum())
    page.select_option("#segment", label="true")
    assert readout(page, "threshold") == policy["threshold"][1]
    assert float(page.input_value("#threshold")) == close(policy["threshold"][1])
    drag(page, "#threshold", 0.3)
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
    listed = page.locator("#segment-table td:first-child").all_inner_texts()
    assert sorted(listed) == sorted([*names, "(missing)"])
    assert page.locator("option").all_inner_texts() == ["All rows", *listed]
    assert {*names} <= {*page.locator("#segments svg text").all_text_contents()}
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_thousands_of_segments_and_windows_are_capped_and_counted(review, alerts):
    name = pl.format("{}{}", (pl.col("customer") ** 2 // 5000), pl.lit("<" * 500)).alias("name")
    frame = alerts.with_columns(name)
    frame = frame.filter(pl.col("customer") < 3000)
    page = review(frame, by="name", time="time", every="1h", sample_weight="amount")
    assert f"leaves out {frame['name'].n_unique() - 300:,}" in page.inner_text("#segments")
    assert "latest 400 of 2,1" in page.inner_text("#trend")
    assert page.locator("option").count() == 301
    page.select_option("#segment", index=37)
    prefix = page.input_value("#segment").split("…")[0]
    chosen = frame.filter(pl.col("name").str.starts_with(prefix))
    assert_explorer_equals_report(page, chosen, sample_weight="amount")


def test_what_is_too_costly_is_left_out_and_said(review, alerts, monkeypatch):
    monkeypatch.setattr("clframe._review.score_tables.MAX_ROWS_RANKED", 1000)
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


POLICY = pl.DataFrame({"channel": ["web"], "threshold": [0.125]})
EVERYTHING = {
    **{"by": "country", "every": "1w", "time": "time", "costs": {"fp": 5, "fn": "amount"}},
    **{"threshold": POLICY, "default_threshold": 0.25, "at_least": {"recall": 0.58}},
    **{"challenger": "challenger", "search": ["country", "channel"], "groups": "channel"},
    "reference": ("2025-01-06", "2025-03-03"),
    "metrics": ["recall", "precision", "mcc", "fpr", "npv", "roc_auc", "brier"],
}


def column(page, table, nth):
    return page.locator(f"#{table} tbody tr:visible td:nth-child({nth})").all_inner_texts()


PAPER = 700


def printed_width(page):
    page.emulate_media(media="print")
    page.set_viewport_size({"width": PAPER, "height": 900})
    return max(
        table_element.bounding_box()["x"] + table_element.bounding_box()["width"]
        for table_element in page.locator("table").all()
    )


def test_a_table_of_many_metrics_fits_the_paper(review, alerts):
    metrics = [*EVERYTHING["metrics"], "f1", "accuracy", "specificity", "log_loss", "kappa", "lift"]
    assert printed_width(review(alerts, by="country", metrics=metrics)) <= PAPER


def test_a_rescaled_challenger_is_explained(review, alerts):
    page = review(alerts, threshold=0.2, challenger=pl.col("y_score").sqrt())
    assert re.search("(?s)is worse on precision.*is better on recall", page.inner_text("#verdict"))
    assert "the same threshold" in page.inner_text("#challenger")


def test_the_whole_review(review, alerts, tmp_path):
    page = review(alerts, **EVERYTHING)
    assert page.locator("section").evaluate_all("all => all.map(each => each.id)") == [
        *("verdict", "confusion", "gate", "policy", "segments", "weak", "groups"),
        *("trend", "changes", "challenger", "curves", "bands", "explorer", "audit"),
    ]
    rule = {name: EVERYTHING[name] for name in ("threshold", "default_threshold", "costs")}
    gate = alerts.clf.check(by="country", totals=True, at_least={"recall": 0.58}, **rule)
    first_screen = page.inner_text("#about") + page.inner_text("#verdict")
    for words in (
        "1 January to 31 March 2025",
        "positive when y_true is 1",
        "None is unlabelled or unscored",
        f"does not meet its requirements: {(gate['status'] == 'fail').sum()} of 7 checks",
        "in BR, and must be at least 58.0%",
        "weak spot is country=BR, channel=app",
        "challenger is better on recall",
    ):
        assert words in first_screen
    last_fault = page.locator(".findings .fault").last.bounding_box()
    assert last_fault["y"] + last_fault["height"] < 720
    assert not re.search(r"\bF[PN]R\b|hollow point has", page.inner_text("main"))
    assert column(page, "weak-table", 1)[0] == "country=BR, channel=app"
    assert column(page, "policy-table", 2) == ["0.125"]
    assert "default threshold, 0.25" in page.inner_text("#policy")

    expected = one(alerts.clf.report(metrics=["cost", "recall"], **rule))
    assert page.inner_text("#explorer-threshold") == "as in force"
    assert [readout(page, name) for name in ("tp", "cost")] == [
        expected["tp"],
        close(expected["cost"]),
    ]
    page.get_by_label("Threshold", exact=True).press("ArrowRight")
    moved = alerts.clf.report(
        threshold=readout(page, "threshold"), metrics="cost", costs=rule["costs"]
    )
    assert readout(page, "cost") == close(moved["cost"].item())

    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        violations = Axe().run(page).response["violations"]
        assert [
            violation["id"]
            for violation in violations
            if violation["impact"] in ("serious", "critical")
        ] == []
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 24, 30)"
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.locator("#segment-table .wider").wait_for()

    page.pdf(path=tmp_path / "review.pdf", format="A4")
    printed = " ".join(sheet.extract_text() for sheet in PdfReader(tmp_path / "review.pdf").pages)
    assert all(heading in printed for heading in ("Brier", "Cost", "Notes", "Trend", "▼"))
    assert printed_width(page) <= PAPER
    assert (
        page.locator("td.worse").first.evaluate("e => getComputedStyle(e).printColorAdjust")
        == "exact"
    )


def test_300_segments_are_worst_first_sorted_and_searched(review):
    shop = np.arange(300).repeat(200)
    place = np.tile(np.arange(200), 300)
    is_caught = place < 20 + (shop * 7 % 300) // 4
    rows = pl.DataFrame(
        {"shop": shop, "y_true": place < 100, "y_score": np.where(is_caught, 0.9, 0.1)}
    )
    page = review(rows.with_columns(pl.format("shop {}", "shop").alias("shop")), by="shop")
    names, recalls = (column(page, "segment-table", nth) for nth in (1, 2))
    assert (len(names), recalls[0][:7], recalls[-1][:7]) == (300, "▼ 20.0%", "▲ 94.0%")
    drawn = {
        text
        for text in page.locator("#segments figure text").all_text_contents()
        if text.startswith("shop ")
    }
    assert len(drawn) >= 20
    assert drawn <= set(names) == set(page.locator("option").all_inner_texts()[1:])

    page.get_by_role("button", name="shop").focus()
    page.keyboard.press("Enter")
    assert column(page, "segment-table", 1)[:3] == ["shop 0", "shop 1", "shop 2"]
    for key in ("Tab", "Space", "Space"):
        page.keyboard.press(key)
    assert column(page, "segment-table", 2)[0][:7] == "▲ 94.0%"
    page.locator("#segment-table .scrolls").evaluate("box => box.scrollTop = 3000")
    heading, box = (
        page.locator(f"#segment-table {part}").first.bounding_box() for part in ("th", ".scrolls")
    )
    assert heading["y"] == pytest.approx(box["y"], abs=1)
    page.get_by_role("searchbox", name="Table of segments").fill("SHOP 29")
    assert sorted(column(page, "segment-table", 1)) == [
        "shop 29",
        *(f"shop 29{i}" for i in range(10)),
    ]


@pytest.mark.parametrize(
    ("floor", "words"), [(0.3, "meets its requirements"), (0.41, "cannot show")]
)
def test_the_headline_follows_the_gate(review, alerts, floor, words):
    assert words in review(alerts, at_least={"recall": floor}, confidence=0.99).inner_text(
        ".headline"
    )


def test_rows_with_a_prediction_and_no_score_are_accounted_for(review, alerts):
    rows = alerts.with_columns(
        y_pred=pl.col("y_score") > 0.3,
        y_score=pl.when(pl.int_range(pl.len()) >= 1500).then("y_score"),
    )
    page = review(rows, costs={"fp": 2, "fn": 9})
    assert "a false alarm costs 2 and a miss costs 9" in page.inner_text("#explorer")
    assert "1,500 rows have a prediction and no score" in page.inner_text("#curves")
    drag(page, "#base-rate", 0.2)
    reweighted = rows.clf.report(
        assume_prevalence=readout(page, "base-rate"), costs={"fp": 2, "fn": 9}, metrics="cost"
    )
    assert readout(page, "cost") == close(reweighted["cost"].item())


@pytest.mark.parametrize("roles", [{}, {"y_true": LABELS, "at": {"fpr": 0.2}}])
def test_several_classes(review, roles):
    rows = animals(rows=960)
    options = {"y_score": "p", "labels": CLASSES, "average": "macro", **roles}
    page = review(
        rows, by="site", time="time", every="1d", challenger=None if roles else "rival", **options
    )
    assert f"macro-averaged F1 is {one(rows.clf.report(**options))['f1']:.3f}" in page.inner_text(
        "#verdict"
    )
    assert sorted(column(page, "class-table", 1)) == CLASSES
    class_sizes = rows.clf.report(**options | {"average": "per_class"})["n_positive"]
    assert sorted(map(int, column(page, "class-table", 5))) == sorted(class_sizes)
    assert page.locator("#confusion figure").count() == (not roles)


LONG = (
    "Regional acquiring partner of the northern retail division, shop {}, card present payments in "
    "euros, weekdays"
)


def shops():
    """300 long names that differ in the middle, of which 83 miss a recall of 0.5."""
    shop, place = np.arange(300).repeat(40), np.tile(np.arange(40), 300)
    is_caught = place < np.where(shop * 7 % 300 < 83, 2 + shop % 7, 16)
    rows = pl.DataFrame({"shop": shop, "y_true": place < 20, "y_score": 0.1 + 0.8 * is_caught})
    return rows.with_columns(shop=pl.format(LONG, "shop"))


def test_300_long_names(review, tmp_path):
    rows = shops()
    page, names = review(rows, by="shop", at_least={"recall": 0.5}), set(rows["shop"])
    assert set(column(page, "segment-table", 1)) == names
    assert set(page.locator("option").all_inner_texts()[1:]) == names
    texts = page.locator("#segments figure text").all_text_contents()
    drawn = [int(re.search(r"\d+", text)[0]) for text in texts if text.startswith("Regional")]
    assert len(drawn) == 40
    assert all(shop * 7 % 300 < 83 for shop in drawn[:20])

    assert column(page, "gate-table", 1)[0] == "(all)"
    assert column(page, "gate-table", 3)[1:] == ["▼ fail"] * 83
    assert column(page, "gate-passes", 1) == []
    page.get_by_text("217 more that pass").click()
    assert len(column(page, "gate-passes", 1)) == 217

    page.pdf(path=tmp_path / "all.pdf", format="A4")
    sheets = [sheet.extract_text() for sheet in PdfReader(tmp_path / "all.pdf").pages]
    of_segments = [text for text in sheets if text.count("100.0%") > 5 and "weekdays" in text]
    assert len(of_segments) > 5
    assert all("Precision" in text for text in of_segments)
    page.locator("#segment-table input").fill("shop 17,")
    assert column(page, "segment-table", 1) == [LONG.format(17)]
    page.pdf(path=tmp_path / "found.pdf", format="A4")
    printed = " ".join(sheet.extract_text() for sheet in PdfReader(tmp_path / "found.pdf").pages)
    assert "Showing 1 of 300 rows" in printed

    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.locator("#segment-table .scrolls").evaluate("box => box.scrollLeft = 1000")
    name = page.locator("#segment-table td:visible").first.bounding_box()
    assert 0 <= name["x"] < name["x"] + name["width"] < 200


def test_each_chart_gives_a_segment_the_same_label(review, alerts):
    name = pl.format("Merchant services {} retail and online", "country")
    page = review(alerts, by=name.alias("name"), threshold=0.2)
    for chart in page.locator("#segments figure").all():
        labels = [text for text in chart.locator("text").all_text_contents() if "Merchant" in text]
        assert sorted(re.search("[A-Z]{2}", text)[0] for text in labels) == sorted(
            alerts["country"].unique()
        )


USED_IN_FIREFOX = """<script type="module">
const picker = document.querySelector("#segment");
const slider = document.querySelector("[type=range]");
picker.value = [...picker.options].find((each) => each.text === "BR").value;
picker.dispatchEvent(new Event("change"));
slider.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowLeft" }));
document.querySelector("#segment-table th button").click();
const shown = [...document.querySelectorAll("[data-readout]")].map((each) => each.dataset);
const found = Object.fromEntries(shown.map((each) => [each.readout, Number(each.value)]));
found.first = document.querySelector("#segment-table td").textContent;
dump(`found ${JSON.stringify(found)}\\n`);
</script>"""


def in_firefox(folder, script, *arguments):
    """What the script finds on the folder's review.html, in dark mode."""
    if (firefox := shutil.which("firefox-esr") or shutil.which("firefox")) is None:
        pytest.skip("firefox is not on PATH")
    path = folder / "review.html"
    path.write_text(path.read_text("utf-8") + script, "utf-8")
    (folder / "user.js").write_text(
        'user_pref("browser.dom.window.dump.enabled", true);\n'
        'user_pref("ui.systemUsesDarkTheme", 1);'
    )
    command = [firefox, "--profile", folder, *arguments, "--screenshot", folder / "page.png"]
    printed = subprocess.run([*command, path.as_uri()], capture_output=True, text=True, timeout=120)
    return json.loads(printed.stdout.split("found ")[1].splitlines()[0])


ON_A_PHONE = """<script type="module">
const box = document.querySelector("#segment-table");
const search = box.querySelector("input");
search.value = "shop 17,";
search.dispatchEvent(new Event("input", { bubbles: true }));
box.querySelector(".scrolls").scrollLeft = 1000;
const names = [...box.querySelectorAll("tr:not([hidden]) td:first-child")];
const found = {
  names: names.map((cell) => cell.textContent),
  left: names[0].getBoundingClientRect().x,
  window: innerWidth,
  width: document.documentElement.scrollWidth,
  paper: getComputedStyle(document.body).backgroundColor,
};
// The rules for paper, put in force on the screen.
for (const rule of document.styleSheets[0].cssRules) {
  if (rule.media?.mediaText === "print") rule.media.mediaText = "all";
}
found.heading = box.querySelector("thead").innerText;
found.repeats = getComputedStyle(box.querySelector("thead")).display;
found.filter = box.querySelector(".filter").innerText;
dump(`found ${JSON.stringify(found)}\\n`);
</script>"""


def test_firefox_on_a_dark_phone_and_with_the_rules_for_paper(tmp_path):
    shops().clf.to_html(tmp_path / "review.html", by="shop")
    measured = in_firefox(tmp_path, ON_A_PHONE, "--window-size=360,740")
    assert measured["names"] == [LONG.format(17)]
    assert 0 <= measured["left"] < measured["width"] <= measured["window"] <= 500
    assert measured["paper"] == "rgb(20, 24, 30)"
    assert measured["heading"].split()[:3] == ["shop", "Recall", "Precision"]
    assert (measured["repeats"], measured["filter"][:16]) == (
        "table-header-group",
        "Showing 1 of 300",
    )


WHAT_IS_SHOWN = """<script type="module">
const isShown = (each) => each.checkVisibility();
const shown = (selector) => [...document.querySelectorAll(selector)].filter(isShown).length;
const found = { findings: shown(".findings li"), passes: shown("#gate-passes tbody tr") };
dump(`found ${JSON.stringify(found)}\\n`);
</script>"""


def test_firefox_shows_everything_without_the_scripts(tmp_path):
    review = shops().clf.review(by="shop", at_least={"recall": 0.5})
    review.save(path := tmp_path / "review.html")
    path.write_text(re.sub(r"(?s)<script.*?</script>", "", path.read_text("utf-8")), "utf-8")
    assert in_firefox(tmp_path, WHAT_IS_SHOWN) == {"findings": len(review.findings), "passes": 217}


def test_firefox_computes_the_same(alerts, tmp_path):
    alerts.clf.to_html(tmp_path / "review.html", by="country", threshold=0.2)
    observed = in_firefox(tmp_path, USED_IN_FIREFOX)
    expected = one(alerts.filter(country="BR").clf.report(threshold=observed["threshold"]))
    assert (observed["threshold"] < 0.2, observed["first"]) == (True, "BR")
    assert [observed[name] for name in READOUTS] == [close(expected[name]) for name in READOUTS]


def test_the_picker_is_searched_and_shows_the_whole_name(review):
    rows = shops().with_columns(pl.col("shop").replace(LONG.format(7), "İstanbul"))
    page = review(rows, by="shop")
    page.fill("#segment-search input", "istanbul")
    assert page.input_value("#segment") == "İstanbul"
    assert_explorer_equals_report(page, rows.filter(shop="İstanbul"))
    page.fill("#segment-search input", "shop 17,")
    assert page.inner_text("#picked") == LONG.format(17)


def test_print_has_long_keys_whole_and_the_closed_lists(review):
    rows = shops().head(1200).with_columns(link=pl.lit("w" * 279 + "Z"))
    page = review(rows, by=["shop", "link"], at_least={"recall": 0.5})
    assert column(page, "gate-passes", 1) == []
    assert printed_width(page) <= PAPER
    checks = rows.clf.check(by=["shop", "link"], at_least={"recall": 0.5})
    assert len(column(page, "gate-passes", 1)) >= (checks["status"] == "pass").sum() > 0
    assert set(column(page, "segment-table", 2)) == {"w" * 279 + "Z"}


def test_without_javascript_everything_but_the_explorer_is_there(browser, tmp_path):
    review = shops().clf.review(by="shop", at_least={"recall": 0.5})
    review.save(tmp_path / "review.html")
    with browser.new_context(offline=True, java_script_enabled=False) as context:
        page = context.new_page()
        page.goto((tmp_path / "review.html").as_uri())
        assert page.inner_text(".headline") == review.headline
        assert page.locator(".findings li:visible").count() == len(review.findings)
        assert len(column(page, "segment-table", 1)) == 300
        assert len(column(page, "gate-passes", 1)) == 217
        assert page.locator("#curves svg").first.is_visible()
        assert "JavaScript" in page.inner_text("#explorer")
