"""Build the manual as a site in the folder `site`: `python docs/tools/build_site.py`.

Zensical reads one folder of Markdown. So the pages, the changelog and the notebooks are first put
together in `build/manual`, with the notebooks converted. After that, `zensical serve` works too.
"""

import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

from nbconvert import MarkdownExporter

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "build" / "manual"
# An example that begins with the name of its library, with any output.
EXAMPLE_OF_ONE_LIBRARY = re.compile(
    r"^```python\n# (polars|pandas)\n(.*?^```\n(?:\n```text\n.*?^```\n)?)", re.DOTALL | re.MULTILINE
)


def as_tab(example):
    """Return the example as a tab, so that the reader can switch between the two libraries."""
    library, rest = example.groups()
    return f'=== "{library}"\n\n' + textwrap.indent(f"```python\n{rest}", "    ")


def for_site(markdown):
    """Return a page with tabs, and with its links to the files beside `docs` moved inside."""
    markdown = markdown.replace("](docs/", "](").replace("../CHANGELOG.md", "CHANGELOG.md")
    markdown = re.sub(r"\.\./(notebooks/\w+)\.ipynb", r"\1.md", markdown)
    return EXAMPLE_OF_ONE_LIBRARY.sub(as_tab, markdown)


def convert_notebook(notebook, folder):
    """Write a notebook with its saved outputs into the folder, as Markdown and pictures."""
    markdown, resources = MarkdownExporter().from_filename(notebook, {"unique_key": notebook.stem})
    # The theme styles only tables that have no class.
    markdown = markdown.replace('<table border="1" class="dataframe">', "<table>")
    (folder / f"{notebook.stem}.md").write_text(markdown, "utf-8")
    for name, picture in resources["outputs"].items():
        (folder / name).write_bytes(picture)


def gather_pages():
    """Fill `SOURCE` with all that the site shows."""
    shutil.rmtree(SOURCE, ignore_errors=True)
    shutil.copytree(ROOT / "docs", SOURCE, ignore=shutil.ignore_patterns("tools"))
    shutil.copy(ROOT / "CHANGELOG.md", SOURCE)
    for page in SOURCE.rglob("*.md"):
        page.write_text(for_site(page.read_text("utf-8")), "utf-8")
    (SOURCE / "notebooks").mkdir()
    for notebook in ROOT.glob("notebooks/*.ipynb"):
        convert_notebook(notebook, SOURCE / "notebooks")


if __name__ == "__main__":
    gather_pages()
    build = [sys.executable, "-m", "zensical", "build", "--clean", "--strict"]
    sys.exit(subprocess.run(build, cwd=ROOT).returncode)
