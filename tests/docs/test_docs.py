"""Every Python block in the docs runs, and prints what the text block after it shows."""

import re
from pathlib import Path

import pytest
from sklearn import metrics as sk

import clframe
from clframe import demo

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(
    r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE
)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text("utf-8"))], ids=lambda page: page.name
)
def test_examples(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    for code, shown in EXAMPLE.findall(page.read_text("utf-8")):
        exec(compile(code, page.name, "exec"), names)
        assert capsys.readouterr().out == shown


def test_links_lead_somewhere():
    for page in [*PAGES, *ROOT.glob("CONTRIBUTING.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page.name, target)


def test_the_demo_runs_and_says_where_its_file_is(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(demo.tempfile, "tempdir", str(tmp_path))
    demo.main()
    printed = capsys.readouterr().out
    assert "accuracy_trap" in printed
    saved = demo.pl.read_parquet(printed.split("saved to ")[1].strip())
    assert clframe.evaluate(saved).rollup()["n"].to_list() == [200_000] * 3


def test_the_reference_lists_exactly_the_metrics_of_the_code():
    reference = (ROOT / "docs" / "reference.md").read_text("utf-8")
    rows = [
        f"| `{name}` | {aliases or ''} | {definition} | {span} | {better or ''} |"
        for name, aliases, definition, span, better in clframe.list_metrics().rows()
    ]
    assert "| --- |\n" + "\n".join(rows) + "\n\n" in reference


def test_every_classification_function_of_scikit_learn_is_mapped():
    page, modules = (
        (ROOT / "docs" / "from-scikit-learn.md").read_text("utf-8"),
        ("_classification", "_ranking"),
    )
    names = [
        name
        for name in sk.__all__
        if getattr(getattr(sk, name), "__module__", "").endswith(modules)
    ]
    assert len(names) > 25
    assert [name for name in names if f"`{name}`" not in page] == []
