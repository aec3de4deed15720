"""Each fault is planted in synthetic rows, and the review must name it."""

import html
import re
from datetime import date, datetime

import numpy as np
import polars as pl
import pytest

import clframe
from benchmarks.simulation.page import false_faults, healthy

ROWS = healthy(6, 78_000, seed=0)
SCORE, IS_C = pl.col("y_score"), pl.col("country") == "country 2"
IN_MARCH = pl.col("time") >= datetime(2025, 3, 10)
WEEKLY = {"by": "country", "every": "1w", "time": "time"}
WITH_REFERENCE = WEEKLY | {"reference": (None, "2025-03-03")}
EITHER = pytest.mark.parametrize("options", [WEEKLY, WITH_REFERENCE], ids=["halves", "reference"])


def first_screen(rows, **options):
    """The headline, and then the message of each finding."""
    review = rows.clf.review(**options)
    return [review.headline, *review.findings["message"]]


def scored(where, score):
    return ROWS.with_columns(y_score=pl.when(where).then(score).otherwise(SCORE))


def countries(said):
    """The countries that are blamed, and not only named as the yardstick."""
    return set(re.findall(r"(?<!typical segment \()country \d+", " ".join(said)))


@EITHER
def test_healthy_rows(options):
    headline, *said = first_screen(ROWS, **options)
    assert headline.startswith("Nothing stands out")
    assert not countries(said)
    assert "no clear change for the worse" in said[-1]


@EITHER
@pytest.mark.parametrize("rows", [scored(IS_C & IN_MARCH, None), ROWS.filter(~(IS_C & IN_MARCH))])
def test_an_outage(rows, options):
    headline, first, *_ = first_screen(rows, **options, at_least={"mcc": 0.1})
    assert "there is an outage" in headline
    assert "outage in country 2 from 10 March to 6 April 2025" in first


@EITHER
def test_a_flood_of_alerts(options):
    headline, *said = first_screen(scored(IS_C & IN_MARCH, 0.99), **options)
    assert "a flood of alerts" in headline
    rise = r"rose in country 2 from 10 March to 6 April 2025, as far as 100\.0% where 1\d\.\d% was"
    assert re.search(rise, " ".join(said))
    assert countries(said) == {"country 2"}


@pytest.mark.parametrize("kept", [["country 2", "country 3"], ROWS["country"].unique().to_list()])
def test_a_flood_throughout_does_not_blame_the_others(kept):
    rows = scored(IS_C, 0.99).filter(pl.col("country").is_in(kept))
    headline, *said = first_screen(rows, by="country")
    assert "far more false alarms" in headline
    assert "False positive rate is 100.0% in country 2" in " ".join(said)
    assert countries(said) == {"country 2"}


@EITHER
@pytest.mark.parametrize("factor", [0, 0.7])
def test_a_fall_in_one_segment_for_four_weeks(factor, options):
    rows = scored(IS_C & IN_MARCH & (pl.col("y_true") == 1), SCORE * factor)
    headline, *said = first_screen(rows, **options)
    assert "performance has fallen" in headline
    assert said[0].startswith("Recall fell in country 2 from 10 March to 6 April 2025")
    assert countries(said) == {"country 2"}


@pytest.mark.parametrize("threshold", [0.5, 2])
def test_reversed_scores(threshold):
    said = first_screen(scored(True, 1 - SCORE), threshold=threshold, at_least={"recall": 0})
    assert "worse than chance" in said[0]
    assert "probably reversed" in said[1]


@pytest.mark.parametrize("roles", [{}, {"y_pred": SCORE > 0.5}])
def test_a_model_no_better_than_chance(roles):
    rows = ROWS.with_columns(SCORE.shuffle(seed=1))
    assert "not clearly better than a constant guess" in first_screen(rows, **roles)[0]


@EITHER
@pytest.mark.parametrize("is_declared", [False, True])
def test_late_labels(options, is_declared):
    is_late = IN_MARCH & (pl.col("y_true") == 1) & (SCORE < 0.5) | IN_MARCH & (SCORE < 0.4)
    rows = ROWS.with_columns(pl.when(~is_late).then("y_true"))
    until = {"labelled_until": date(2025, 3, 10)} if is_declared else {}
    headline, *said = first_screen(rows, **options, **until)
    assert headline == "Not everything can be judged from these rows."
    assert re.search(
        r"Recall[^.]* cannot be judged in all rows from 10 March to 6 April 2025", " ".join(said)
    )
    assert not re.search("no clear change.*recall", " ".join(said))


def test_dates_end_where_the_rows_do():
    rows = scored(IS_C & IN_MARCH, None).filter(pl.col("time") < datetime(2025, 4, 3))
    assert "country 2 from 10 March to 2 April 2025" in first_screen(rows, **WEEKLY)[1]


def test_a_fault_in_the_reference_is_no_all_clear():
    is_early = pl.col("time").is_between(datetime(2025, 1, 13), datetime(2025, 1, 27))
    headline, first, *_ = first_screen(scored(IS_C & is_early, 0), **WITH_REFERENCE)
    assert "needs attention" in headline
    assert "country 2" in first


IS_POSITIVE, DAY = pl.col("y_true") == 1, pl.col("time").dt.ordinal_day() - 6
NOISE = pl.lit(pl.Series(np.random.default_rng(1).random(len(ROWS))))
OTHER = pl.lit(pl.Series(np.random.default_rng(2).random(len(ROWS))))
TWO_OUTAGES = IS_C & (DAY.is_between(63, 69) | DAY.is_between(77, 83))


@pytest.mark.parametrize(
    ("rows", "options", "headline", "words"),
    [
        (scored(IS_POSITIVE & (SCORE < 0.5), None), {}, "get no answer", "With those as misses"),
        (
            scored(OTHER < 0.6, NOISE),
            {"reference": healthy(6, 9000, 1)},
            "attention",
            "since the ref",
        ),
        (
            scored(~IS_C, NOISE),
            {"by": "country"},
            "does not work in some",
            "In country 0 the model",
        ),
        (
            scored(IS_C, 0),
            {"by": "country", "metrics": "fpr"},
            "clearly worse",
            "0.0% in country 2",
        ),
        (scored(IS_C, 1 - SCORE), {"fold": "country"}, "worse than chance", "In some fold"),
        (ROWS, {"costs": {"fp": 100, "fn": 1}}, "costs more than none", "with no model"),
        (ROWS.filter(~(IS_C & (DAY > 34))), WEEKLY, "outage", "country 2 from 10 February to"),
        (ROWS.filter(~TWO_OUTAGES), WEEKLY, "outage", "2 in 2 windows from 10 March to 30"),
        (pl.concat([ROWS, *[ROWS.filter(DAY > 83)] * 5]), WEEKLY, "changed", "number of scored"),
        (ROWS.filter(~DAY.is_between(7, 13)), WEEKLY, "Not everything", "no row at all"),
        (ROWS, WEEKLY | {"every": "1mo"}, "Not everything", "Nothing was checked for outages"),
        (scored(IS_C, 0).rename({"country": "expected"}), {"by": "expected"}, "", "in country 2"),
        (scored(IS_C, 0), {"by": IS_C.alias("is_c")}, "clearly worse", "in is_c=true"),
        (ROWS, WEEKLY | {"metrics": "roc_auc"}, "Nothing stands out", "in ROC AUC"),
    ],
)
def test_other_faults(rows, options, headline, words):
    said = first_screen(rows, **options)
    assert headline in said[0]
    assert words in " ".join(said[1:])


@pytest.mark.parametrize("kept", [["country 2", "country 3"], ROWS["country"].unique().to_list()])
def test_a_dead_segment_does_not_blame_the_others(kept):
    said = first_screen(scored(IS_C, 0).filter(pl.col("country").is_in(kept)), by="country")
    assert countries(said) == {"country 2"}


def test_windows_that_are_empty_by_chance_are_no_outage():
    said = first_screen(healthy(4, 2200, seed=0), **WEEKLY | {"every": "1d"})
    assert "outage" not in " ".join(said)


def test_a_segment_that_cannot_be_judged():
    headline, first, *_ = first_screen(scored(IS_C, None), by="country")
    assert headline == "This needs attention: many rows get no answer."
    assert "In country 2 the model gave no answer on 13,169" in first


def test_each_challenger_has_a_sentence_on_the_metric_asked_for():
    noise = np.random.default_rng(0).normal(size=len(ROWS))
    rows = ROWS.with_columns(good=SCORE + 0.1 * pl.col("y_true"), bad=SCORE + 0.2 * noise)
    bad, good = first_screen(rows, challenger=["good", "bad"], metrics=["gini"])[1:]
    assert re.match(r"The challenger good is better on Gini \(0\.\d+ against 0\.\d+\)\.", good)
    assert bad.startswith("The challenger bad is worse on Gini")


def test_the_options_of_compare():
    options = {"challenger": SCORE * 100, "margin": {"recall": 0.01}}
    for rule in ({"match": "alerts"}, {"challenger_threshold": 50}):
        assert (
            "no worse than the margin allows on recall" in first_screen(ROWS, **options, **rule)[1]
        )
    with pytest.raises(clframe.SchemaError, match="about a challenger"):
        first_screen(ROWS, margin={"recall": 0.01})


def page_of(rows, tmp_path, **options):
    rows.clf.to_html(tmp_path / "page.html", **options)
    return html.unescape((tmp_path / "page.html").read_text("utf-8"))


def test_models_and_folds(tmp_path):
    rows = ROWS.with_columns(good=SCORE + 0.1 * pl.col("y_true"), fold=pl.int_range(pl.len()) % 5)
    roles = {"y_score": ["y_score", "good"], "fold": "fold"}
    page = page_of(rows, tmp_path, **roles, metrics="roc_auc")
    assert re.search("Of the models, the best by ROC AUC is good", page)
    assert "about the first model, y_score" in page
    mean = rows.clf.report(fold="fold", metrics="roc_auc", ci=0.95)
    interval = f"{mean['roc_auc_low'].item():.3f} to {mean['roc_auc_high'].item():.3f}"
    assert interval in page.split('id="fold-table"')[1].split("</table>")[0]


def test_a_bound_that_is_barely_missed_reads_as_missed():
    rows = pl.DataFrame({"y_true": [1] * 10_000 + [0], "y_pred": [1] * 6_179 + [0] * 3_822})
    said = first_screen(rows, at_least={"recall": 0.618})
    assert "is 61.79% in all rows, and must be at least 61.80%" in said[1]


def test_the_fingerprint_follows_the_rows(tmp_path):
    def fingerprint(rows):
        page = page_of(rows, tmp_path, by="country", threshold=0.4)
        assert "<dd>by='country', threshold=0.4</dd>" in page
        assert f"clframe {clframe.__version__}" in page
        return re.search(r"rows</dt><dd>([0-9a-f]{16})<", page)[1]

    rows = ROWS.head(500)
    same = [rows, rows.reverse().lazy(), rows.drop("time").to_pandas()]
    assert len({*map(fingerprint, same), fingerprint(rows.cast({"country": pl.Categorical}))}) == 1
    changed = [rows, rows[1:], rows.with_columns(pl.col("country").reverse())]
    assert len(set(map(fingerprint, changed))) == 3


def test_a_lazy_frame_is_read_once(tmp_path):
    reads = []

    def counted(rows):
        reads.append(len(rows))
        return rows

    source = ROWS.lazy().map_batches(counted, projection_pushdown=False)
    options = WITH_REFERENCE | {"challenger": SCORE**2, "groups": pl.nth(0), "search": "country"}
    held, whole = (page_of(rows, tmp_path, **options) for rows in (source, ROWS))
    assert reads == [len(ROWS)]
    assert held.split("<nav")[0] == whole.split("<nav")[0]
    with pytest.raises(clframe.SchemaError, match="Did you mean 'country'"):
        page_of(source, tmp_path, search="contry")


@pytest.mark.parametrize("segments", [20, 50])
def test_like_segments_are_seldom_named(segments):
    assert false_faults(segments, 400, runs=40) <= 0.05
    assert countries(first_screen(scored(IS_C, SCORE * 0.8), by="country")) == {"country 2"}


@EITHER
def test_a_feed_that_has_stopped(options):
    assert first_screen(ROWS, **options, until="2025-04-07")[0].startswith("Nothing stands out")
    assert "there is an outage" in first_screen(ROWS, **options, until="2025-04-21")[0]
    with pytest.raises(clframe.SchemaError, match="until= takes a date"):
        first_screen(ROWS, **options, until="Monday")


def tagged_posts(dies_where, n_tags=12, seed=0):
    """Rows with rare tags that are found 85% of the time. The tag t0 is never found in some."""
    random = np.random.default_rng(seed)
    rows = ROWS.select("country", "time")
    for tag in range(n_tags):
        is_tagged = random.random(len(rows)) < 0.02
        is_found = random.random(len(rows)) < np.where(is_tagged, 0.85, 0.002)
        rows = rows.with_columns(**{f"t{tag}": is_tagged, f"p{tag}": is_found})
    rows = rows.with_columns(p0=pl.col("p0") & ~dies_where)
    return rows.clf(
        y_true={f"t{tag}": f"t{tag}" for tag in range(n_tags)},
        y_pred={f"t{tag}": f"p{tag}" for tag in range(n_tags)},
    )


def test_one_tag_that_dies_is_not_lost_in_the_average():
    review = tagged_posts(pl.col("time") >= datetime(2025, 3, 24)).review(average="macro", **WEEKLY)
    (fall,) = review.findings.filter(kind="fall", slice="class_label=t0").to_dicts()
    assert (fall["severity"], fall["value"]) == ("fault", 0)
    assert fall["message"].startswith("Recall fell in the tag t0 from 24 March")
    sound = " ".join(review.findings.filter(kind="sound")["message"])
    assert "for the worse in recall" not in sound


def test_one_tag_that_a_segment_never_finds_is_named():
    review = tagged_posts(IS_C).review(average="macro", by="country")
    (lost,) = review.findings.filter(kind="weak_class", severity="fault").to_dicts()
    assert lost["slice"] == "country=country 2, class_label=t0"
    assert lost["message"].startswith("Recall is 0.0% for the tag t0 in country 2, against")


@pytest.mark.parametrize("seed", range(3))
def test_sound_tags_have_no_fault(seed):
    review = tagged_posts(pl.lit(False), seed=seed).review(average="macro", **WEEKLY)
    assert "fault" not in review.findings["severity"]
