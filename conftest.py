"""Set-up shared by the tests and the docstring examples."""

import gc
import os
import re

# Workers that share the cores are faster with one thread each. This must precede the imports.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("POLARS_MAX_THREADS", "1")
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import polars as pl
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("CLFRAME_EXAMPLES", "40")),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _printed_tables(doctest_namespace):
    doctest_namespace["pl"] = pl
    with pl.Config(tbl_width_chars=92, fmt_str_lengths=40):
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        has_browser = "browser" in getattr(item, "fixturenames", ())
        if has_browser or re.search("spark|ibis|postgres|mlflow|firefox|page_picture", item.nodeid):
            item.add_marker("external")
    # All that has been imported stays, and the collector need not look through it again and again.
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))


def _fail_if_skipped(report):
    """CI has every optional tool and data set, so a skip there means that something broke."""
    if report.skipped and os.environ.get("CLFRAME_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"Skipped, and CLFRAME_NO_SKIPS is set: {report.longrepr}"
    return report
