"""Two reviews in one notebook, in a real JupyterLab on this machine."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import time

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

import clframe

pytestmark = pytest.mark.external

CELLS = [
    "import clframe\ndf = clframe.datasets.make_alerts(5000)\n"
    "df.clf.review('country', threshold=0.2, title='First')",
    "df.clf.review('channel', threshold=0.4, title='Second')",
]
STYLE = (
    "e => { const s = getComputedStyle(e); return [s.color, s.backgroundColor, s.font, s.margin] }"
)


@pytest.fixture
def notebook_address(tmp_path):
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    notebook.metadata["kernelspec"] = {"name": "python3", "display_name": "Python"}
    nbformat.write(notebook, tmp_path / "reviews.ipynb")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    token = secrets.token_hex()
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={port}"),
        *("--ServerApp.port_retries=0", f"--IdentityProvider.token={token}"),
        # Without these it asks the internet for news, updates and extensions.
        *("--LabApp.news_url=None", "--LabApp.extension_manager=readonly"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--expose-app-in-browser",
    ]
    folders = {f"JUPYTER_{name}_DIR": str(tmp_path / name) for name in ("CONFIG", "RUNTIME")}
    log = tmp_path / "server.log"
    with log.open("w") as stream:
        command = [sys.executable, "-m", "jupyterlab", *options]
        server = subprocess.Popen(command, cwd=tmp_path, env=os.environ | folders, stderr=stream)
    try:
        while "is running at" not in log.read_text():
            assert server.poll() is None, log.read_text()
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/lab/tree/reviews.ipynb?token={token}"
    finally:
        server.terminate()
        server.wait()


def test_two_reviews_leave_each_other_and_the_notebook_alone(notebook_address):
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as p, p.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page(viewport={"width": 1300, "height": 2400})
        page.set_default_timeout(60_000)
        page.goto(notebook_address)
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status"
            " === 'idle'"
        )
        parts = [page.locator(part).first for part in ("body", ".jp-Cell", ".jp-Toolbar")]
        page.locator(".jp-Cell").last.click()
        before = [part.evaluate(STYLE) for part in parts]
        page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")

        first, second = (page.frame_locator(f"iframe[title={t}]") for t in ("First", "Second"))
        second.locator("#explorer-tp").wait_for()
        rows = clframe.datasets.make_alerts(5000)
        first.get_by_label("Segment", exact=True).select_option(label="US")
        in_us = rows.filter(country="US").clf.report(threshold=0.2)["tp"].item()
        expect(first.locator("#explorer-tp")).to_have_text(str(in_us))
        in_all = rows.clf.report(threshold=0.4)["tp"].item()
        expect(second.locator("#explorer-tp")).to_have_text(str(in_all))
        assert [part.evaluate(STYLE) for part in parts] == before
