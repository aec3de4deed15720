"""Every column of what release fb651f2 gave on synthetic rows, with no corrections."""

import json
from pathlib import Path
from zipfile import ZipFile

import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal

import clframe
from tests.released.calls import arguments
from tests.released.calls_of_fb651f2 import CALLS, KINDS

RELEASE = Path(__file__).parents[1] / "saved" / "fb651f2"
ARGUMENTS = json.loads((RELEASE / "arguments.json").read_text())
ROWS = pl.read_parquet(RELEASE / "synthetic_rows.parquet")


@pytest.fixture(scope="module")
def stored():
    with ZipFile(RELEASE / "tables.zip") as archive:
        return {Path(name).stem: pl.read_ipc(archive.read(name)) for name in archive.namelist()}


def saved(kind):
    return pl.read_parquet(RELEASE / f"{kind}.parquet")


def assert_as_released(now, then):
    assert list(now.schema.items()) == list(then.schema.items())
    # An interval from finite differences keeps only about eight digits, even from one run of the
    # release to the next. The absolute tolerance is for values that are zero but for rounding.
    inferred = cs.ends_with("_low", "_high", "p_value", "q_value")
    assert_frame_equal(now.drop(inferred), then.drop(inferred), rel_tol=1e-9, abs_tol=1e-12)
    assert_frame_equal(now.select(inferred), then.select(inferred), rel_tol=1e-7, abs_tol=1e-10)


def test_every_stored_table_has_its_call(stored):
    assert stored.keys() == CALLS.keys()


@pytest.mark.parametrize("name", CALLS)
def test_a_call_gives_the_released_table(name, stored):
    assert_as_released(CALLS[name](ROWS), stored[name])


@pytest.mark.parametrize("name", ARGUMENTS)
def test_a_released_name_keeps_its_arguments_and_defaults(name):
    now = arguments(name)
    assert {argument: now.get(argument) for argument in ARGUMENTS[name]} == ARGUMENTS[name]


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_table_is_saved_as_it_was(kind):
    assert_as_released(KINDS[kind](ROWS), saved(kind))


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_saved_table_is_shown(kind):
    assert clframe.style(saved(kind)).as_raw_html().count("<tr") > len(saved(kind))
