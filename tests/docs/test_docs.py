"""Every Python block in the docs runs, and prints what the text block after it shows."""

import inspect
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from sklearn import metrics as sk

import clframe
from clframe import demo
from clframe._spec.roles import StandingRoles

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLE = re.compile(
    r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE
)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text("utf-8"))], ids=lambda page: page.name
)
def test_examples(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")
    names = {}
    for code, shown in EXAMPLE.findall(page.read_text("utf-8")):
        exec(compile(code, page.name, "exec"), names)
        assert capsys.readouterr().out == shown


@pytest.mark.parametrize(
    ("page", "codes"),
    [("language-models/answers.md", "00"), ("production/command-line.md", "0010")],
)
def test_commands(page, codes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = (ROOT / "docs" / page).read_text("utf-8"), {}
    for code, _ in EXAMPLE.findall(text):
        exec(code, names)
    told = f'clframe() {{ {sys.executable} -m clframe "$@" >&2; printf $?; }}\n'
    script = told + "".join(re.findall(r"(?s)```sh\n(.*?)```", text))
    assert subprocess.run(["sh", "-c", script], capture_output=True, text=True).stdout == codes


def test_links_lead_somewhere():
    for page in [*PAGES, *ROOT.glob("C*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page.name, target)


def test_the_demo_runs_and_says_where_its_file_is(capsys, monkeypatch, tmp_path):
    monkeypatch.setattr(demo.tempfile, "tempdir", str(tmp_path))
    demo.main()
    printed = capsys.readouterr().out
    assert "accuracy_trap" in printed
    saved = demo.pl.read_parquet(printed.split("saved to ")[1].strip())
    assert clframe.evaluate(saved).rollup()["n"].to_list() == [200_000] * 3


@pytest.mark.parametrize("page", ["metrics", "reference"])
def test_a_generated_page_is_up_to_date(page):
    maker = runpy.run_path(str(ROOT / "docs" / "tools" / f"make_{page}.py"))
    assert maker["PAGE"].read_text("utf-8") == maker["text"]()


PUBLIC = [
    *(getattr(clframe, name) for name in clframe.__all__),
    *(
        getattr(module, name)
        for module in (clframe.plot, clframe.datasets)
        for name in module.__all__
    ),
    *(method for name, method in vars(clframe.Evaluation).items() if not name.startswith("_")),
]


@pytest.mark.parametrize(
    "function", [*filter(inspect.isfunction, PUBLIC)], ids=lambda f: f.__qualname__
)
def test_every_argument_is_described(function):
    text = inspect.getdoc(function)
    described = re.findall(r"(?m)^\**(\w+)(?: : .*)?\n    \S", text.split("\nReturns\n")[0])
    assert described == [name for name in inspect.signature(function).parameters if name != "self"]
    assert re.search(r"(?s)\nReturns\n-+\n.*\nExamples\n-+\n>>> ", text)
    assert "$" not in text


def test_every_role_is_described():
    described = re.findall(r"(?m)^(\w+) : ", inspect.getdoc(clframe.Evaluation))
    assert described == ["frame", *StandingRoles.__annotations__]


def test_every_public_name_is_on_the_site():
    shown = re.findall(
        r"(?m)^::: clframe\.(?!_)(\w+)", (ROOT / "docs/reference/api.md").read_text("utf-8")
    )
    assert sorted(shown) == sorted(clframe.__all__)


def test_the_version_is_that_of_the_newest_upgrade_notes():
    newest = re.search(r"(?m)^## (\d.*)", (ROOT / "CHANGELOG.md").read_text("utf-8"))
    assert newest[1] == clframe.__version__


def test_every_classification_function_of_scikit_learn_is_mapped():
    page = (ROOT / "docs/reference/from-scikit-learn.md").read_text("utf-8")
    modules = ("_classification", "_ranking")
    names = [
        name
        for name in sk.__all__
        if getattr(getattr(sk, name), "__module__", "").endswith(modules)
    ]
    assert len(names) > 25
    assert [name for name in names if f"`{name}`" not in page] == []


SHARED_ARGUMENTS = ["period", "totals", "default_threshold", "ci_method", "assume_prevalence"]
SHARED_ARGUMENTS += ["zero_division", "at_least", "at_most", "confidence", "allow_unscored"]
SHARED_ARGUMENTS += ["allow_unlabelled", "threshold", "classes", "roles"]


@pytest.mark.parametrize("name", SHARED_ARGUMENTS)
def test_an_argument_that_methods_share_is_described_alike(name):
    methods = [method for key, method in vars(clframe.Evaluation).items() if key[0] != "_"]
    if name == "totals":
        # It adds only the whole, and nothing for each key alone.
        methods.remove(clframe.Evaluation.monitor)
    entry = re.compile(rf"(?m)^\**{name}\b(?: : .*)?\n(?: .*\n)+")
    entries = [text for method in methods for text in entry.findall(inspect.getdoc(method))]
    assert len(entries) > 1
    assert len({" ".join(text.split()) for text in entries}) == 1
