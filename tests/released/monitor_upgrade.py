"""What the changelog's steps cannot keep of a released `monitor`."""

import polars as pl

NEW_NOTES = "lasting|noisy_reference|no_reference"
TESTED = ("p_value", "q_value", "status", "notes")
PREDICTED = ("expected", "expected_low", "expected_high")


def without_new_rules(now, then):
    """Both tables of `monitor`, without the figures that its new rules change."""
    if "total_scored" not in then["metric"]:
        now = now.filter(pl.col("metric") != "total_scored")
    if "window_start" not in then:
        # No variation between windows is allowed for any more.
        return now.drop(*TESTED, *PREDICTED), then.drop(*TESTED, *PREDICTED)

    has_new_note = now["notes"].str.contains(NEW_NOTES).fill_null(False)
    verdicts = pl.when(~has_new_note).then(pl.col("status", "notes"))
    return now.with_columns(verdicts), then.with_columns(verdicts)
