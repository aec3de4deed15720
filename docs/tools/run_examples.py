"""Run the manual's examples, and write their output and their pictures into it.

    python docs/tools/run_examples.py [page.md ...]

An example is a block of Python. What it prints stands in a text block right after it. If it ends
with a chart, a styled table or a review, as a cell of a notebook may, then an image link follows,
and the picture is drawn to that file. Drawing a table or a review needs Playwright and Chromium.
"""

import ast
import io
import os
import re
import shutil
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path

import altair as alt
from great_tables import GT

import clframe

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLE = re.compile(
    r"^```python\n(?P<code>.*?)^```\n"
    r"(?:\n```text\n(?P<output>.*?)^```\n)?"
    r"(?P<link>\n!\[[^\]]*\]\((?P<picture>[^)]*)\)\n)?",
    re.DOTALL | re.MULTILINE,
)
TERMINAL_WIDTH = "100"


def run(code, names):
    """Run an example with these variables, and return what it printed and what it would draw.

    The second is None unless the example ends with a chart, a styled table or a review.
    """
    *statements, last = ast.parse(code).body
    last_value = None
    with redirect_stdout(io.StringIO()) as printed:
        if isinstance(last, ast.Expr):
            exec(compile(ast.Module(statements, []), "example", "exec"), names)
            last_value = eval(compile(ast.Expression(last.value), "example", "eval"), names)
        else:
            exec(code, names)
    can_be_drawn = isinstance(last_value, alt.TopLevelMixin | GT | clframe.Review)
    return printed.getvalue(), last_value if can_be_drawn else None


def draw(drawing, path):
    """Save a chart, a styled table or the top of a review's page as a PNG file."""
    if isinstance(drawing, alt.TopLevelMixin):
        drawing.save(path, scale_factor=1.5)
        return

    from playwright.sync_api import sync_playwright

    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        window = browser.new_page(viewport={"width": 1000, "height": 900})
        if isinstance(drawing, GT):
            window.set_content(drawing.as_raw_html())
            window.locator("table").screenshot(path=path)
        else:
            saved_page = Path(folder, "review.html")
            drawing.save(saved_page)
            window.goto(saved_page.as_uri())
            window.screenshot(path=path)


def update(page):
    """Run a page's examples in order, and replace their output and their pictures."""
    names = {}

    def with_fresh_output(example):
        printed, drawing = run(example["code"], names)
        if example["picture"]:
            draw(drawing, page.parent / example["picture"])
        output = f"\n```text\n{printed}```\n" if printed else ""
        return f"```python\n{example['code']}```\n{output}{example['link'] or ''}"

    # The examples write files, which must not land in the checkout.
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        text = EXAMPLE.sub(with_fresh_output, page.read_text("utf-8"))
    page.write_text(text, "utf-8")


if __name__ == "__main__":
    os.environ["COLUMNS"] = TERMINAL_WIDTH
    for page in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        update(page)
