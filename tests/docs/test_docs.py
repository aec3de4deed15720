"""The manual agrees with the code: its examples run, and it leaves out no name, plot or note."""

import inspect
import re
import runpy
import shutil
import subprocess
import sys
import tomllib

import altair as alt
import pytest
from sklearn import metrics as sk

import clframe
from clframe import demo
from clframe._display.glossary import note_meaning
from clframe._inference.notes import NOTES
from clframe._spec.roles import StandingRoles
from docs.tools.run_examples import EXAMPLE, PAGES, ROOT, TERMINAL_WIDTH, draw, run


def examples_in(page):
    return list(EXAMPLE.finditer(page.read_text("utf-8")))


@pytest.mark.parametrize(
    "page", [*filter(examples_in, PAGES)], ids=lambda page: page.relative_to(ROOT).as_posix()
)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", TERMINAL_WIDTH)
    names = {}
    for example in examples_in(page):
        printed, drawing = run(example["code"], names)
        assert printed == (example["output"] or "")
        assert (drawing is None) == (example["picture"] is None), example["code"]
        if isinstance(drawing, alt.TopLevelMixin):
            draw(drawing, tmp_path / "chart.png")


def test_every_picture_comes_from_an_example():
    drawn = [
        (page.parent / example["picture"]).resolve()
        for page in PAGES
        for example in examples_in(page)
        if example["picture"]
    ]
    assert sorted(drawn) == sorted(ROOT.resolve().glob("docs/**/*.png"))


def test_the_gallery_draws_every_plot():
    gallery = examples_in(ROOT / "docs/operate/plots.md")
    code = "".join(example["code"] for example in gallery if example["picture"])
    assert sorted(re.findall(r"plot\.(\w+)\(", code)) == sorted(clframe.plot.__all__)
    assert "clframe.style(" in code


@pytest.mark.parametrize("kind", ["review", "style"])
def test_a_page_picture_can_be_drawn(kind, tmp_path):
    if not shutil.which("chromium"):
        pytest.skip("chromium is not on PATH")
    model = clframe.datasets.make_alerts(2000).clf
    draw(model.review() if kind == "review" else clframe.style(model.report()), tmp_path / "a.png")
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_every_page_is_in_the_sites_navigation():
    sections = tomllib.loads((ROOT / "zensical.toml").read_text("utf-8"))["project"]["nav"]
    listed = [name for section in sections for names in section.values() for name in names]
    pages = [page.relative_to(ROOT / "docs").as_posix() for page in ROOT.glob("docs/**/*.md")]
    notebooks = [f"notebooks/{path.stem}.md" for path in ROOT.glob("notebooks/*.ipynb")]
    assert sorted(listed) == sorted([*pages, *notebooks, "CHANGELOG.md"])


def explanations(part):
    """The sections of one part of the page on statuses and notes, by the word that each is for."""
    page = (ROOT / "docs/reference/statuses-and-notes.md").read_text("utf-8")
    statuses, notes = page.split("## Notes on the rows")
    sections = re.findall(
        r"(?ms)^### `(\w+)`\n(.*?)(?=^#|\Z)", statuses if part == "status" else notes
    )
    for word, text in sections:
        assert "**Why it matters.**" in " ".join(text.split()), word
        assert "**What to do.**" in " ".join(text.split()), word
    return {word: " ".join(text.lower().split()) for word, text in sections}


def test_every_note_is_explained_in_the_words_that_are_printed():
    explained = explanations("notes")
    assert sorted(explained) == sorted([*NOTES, "computed_key", "2_of_10_folds_left_out"])
    assert [note for note, text in explained.items() if note_meaning(note) not in text] == []


def test_every_status_is_explained():
    judges = ["check", "compare", "disparity", "leaderboard", "monitor", "pick_threshold"]
    docstrings = [inspect.getdoc(getattr(clframe.Evaluation, name)) for name in judges]
    results = [text.split("\nReturns\n")[1].split("\nRaises\n")[0] for text in docstrings]
    statuses = set(re.findall(r'"(\w+)"', " ".join(results)))
    assert set(explanations("status")) == statuses | {"feed_stopped", "not_judged"}


@pytest.mark.parametrize(
    ("page", "codes"),
    [("cases/language-models.md", "00"), ("operate/command-line.md", "000001")],
)
def test_commands(page, codes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = (ROOT / "docs" / page).read_text("utf-8"), {}
    for example in EXAMPLE.finditer(text):
        run(example["code"], names)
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
