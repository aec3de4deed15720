"""The notebooks run cleanly, and are saved with the outputs that their text relies on."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[2]
# Figures that each notebook's text relies on.
EXPECTED = {
    "oversampling": ["99.0%", "97.6%", "77.4%", "accuracy_trap"],
    "breast_cancer": ["few_positives", ">ok<", ">best<"],
}


def test_every_notebook_is_listed():
    assert sorted(path.stem for path in ROOT.glob("notebooks/*.ipynb")) == sorted(EXPECTED)


def checked_outputs(notebook, name):
    """Check what a notebook shows, and return the kinds of output that each of its cells has."""
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    outputs = [output for cell in code for output in cell.outputs]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    shown = [output.get("data", {}) for output in outputs]
    assert any("image/png" in data for data in shown)
    tables = "".join(data.get("text/html", "") for data in shown)
    assert [text for text in EXPECTED[name] if text not in tables] == []
    return [[sorted(output.get("data", ())) for output in cell.outputs] for cell in code]


@pytest.mark.parametrize("name", EXPECTED)
def test_notebook_runs_cleanly_and_is_saved_with_its_outputs(name, tmp_path):
    notebook = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4)
    saved = checked_outputs(notebook, name)
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": tmp_path}}).execute()
    assert checked_outputs(notebook, name) == saved
