"""What a release gave, on synthetic rows, is what the code gives now."""

import json
from pathlib import Path
from zipfile import ZipFile

import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal

from tests.helpers import with_released_columns, without_wider_money_bounds
from tests.released.calls import CALLS, arguments
from tests.released.test_88e0991 import CORRECTED

RELEASE = Path(__file__).parents[1] / "saved" / "7da3eb0"
ARGUMENTS = json.loads((RELEASE / "arguments.json").read_text())


@pytest.fixture(scope="module")
def rows():
    return pl.read_parquet(RELEASE / "synthetic_rows.parquet")


@pytest.fixture(scope="module")
def stored():
    with ZipFile(RELEASE / "tables.zip") as archive:
        return {Path(name).stem: pl.read_ipc(archive.read(name)) for name in archive.namelist()}


def test_every_stored_table_has_its_call(stored):
    assert stored.keys() == CALLS.keys()


def _without_changed_tests(name, table):
    tested = "^(difference_low|difference_high|p_value|q_value|verdict)$"
    if "clustered" in name or "match" in name:
        return table.drop(tested)
    mcnemar = ["recall", "specificity", "fpr", "fnr", "accuracy", "alert_rate"]
    return table.with_columns(pl.when(~pl.col("metric").is_in(mcnemar)).then(pl.col(tested)))


def without_corrections(name, table):
    """Leaves out what CHANGELOG.md lists as changed."""
    newer = ["few_negatives", "worse_than_chance", "similar_key"]
    if name.startswith("missing_"):
        newer.append("unlabelled")
        table = table.with_columns(pl.col("^status$").replace("unlabelled", "pass"))
    # test_88e0991.py holds these to the later release, and says what has changed since.
    table = table.drop(CORRECTED.get(name, []))
    if name == "weak_clustered":
        return table.drop("p_value", "q_value")
    if "compare" in name:
        table = _without_changed_tests(name, table)
    if any(design in name for design in ("weighted", "clustered", "restated")):
        table = table.drop(cs.ends_with("_low", "_high") - cs.starts_with("bin_"))
    if name.startswith(("classes_macro", "classes_micro", "classes_weighted")):
        table = table.drop(cs.ends_with("_low", "_high") - cs.starts_with("accuracy"))
    table = table.drop("^(lr_.*|diagnostic_odds_ratio|roc_auc)_(low|high)$")
    notes = pl.col("^notes$").fill_null("").str.split(", ")
    return table.with_columns(notes.list.filter(~pl.element().is_in([*newer, ""])))


@pytest.mark.parametrize("name", CALLS)
def test_a_call_gives_the_released_table(name, rows, stored):
    table = with_released_columns(CALLS[name](rows), stored[name])
    assert list(table.schema.items()) == list(stored[name].schema.items())
    now, then = (without_corrections(name, version) for version in (table, stored[name]))
    now, then = without_wider_money_bounds(now, then)
    assert_frame_equal(now, then, rel_tol=1e-9, abs_tol=1e-9)


@pytest.mark.parametrize("name", ARGUMENTS)
def test_a_released_name_keeps_its_arguments_and_defaults(name):
    now = arguments(name)
    assert {argument: now.get(argument) for argument in ARGUMENTS[name]} == ARGUMENTS[name]
