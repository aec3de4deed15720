"""The command line. All rows are synthetic."""

import os
import re
import select
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import clframe
from clframe._call.capabilities import METHODS
from clframe._cli.main import main
from clframe._display.glossary import NOTE_MEANINGS
from clframe._display.text_table import MAIN_METRICS
from clframe._inference.notes import NOTES
from clframe._spec.policy import COMPUTED_KEY
from tests.helpers import assert_same

SCRIPT = Path(sys.executable).with_name("clframe")
ROWS = clframe.datasets.make_alerts(4000, seed=1).with_row_index("id")
WINTER = {"reference": (None, "2025-03-03"), "time": "time"}
IN_WORDS = "--reference none 2025-03-03 --time time"
COMMANDS = {
    "report": (
        "--by country channel --totals --ci 0.9",
        {"by": ["country", "channel"], "totals": True, "ci": 0.9},
    ),
    "sweep": (
        "--thresholds 0.1,0.3 --metrics f1 --metrics cost --costs fp=1 fn=amount",
        {"thresholds": [0.1, 0.3], "metrics": ["f1", "cost"], "costs": {"fp": 1, "fn": "amount"}},
    ),
    "confusion_matrix": ("--normalize true", {"normalize": "true"}),
    "calibration": ("--bins logit", {"bins": "logit"}),
    "bands": ("--bands stop=0.5 go=none", {"bands": {"stop": 0.5, "go": None}}),
    "pick_threshold": (
        "--maximize recall --at-least precision=0.5",
        {"maximize": "recall", "at_least": {"precision": 0.5}},
    ),
    "check": (
        "--at-least recall=0.1 --allow-unlabelled 0.1",
        {"at_least": {"recall": 0.1}, "allow_unlabelled": 0.1},
    ),
    "compare": (
        "--challenger challenger --at fpr=0.05",
        {"challenger": "challenger", "at": {"fpr": 0.05}},
    ),
    "leaderboard": ("--y-score y_score challenger", {"y_score": ["y_score", "challenger"]}),
    "weak_slices": (
        "--columns country channel --q 0.9",
        {"columns": ["country", "channel"], "q": 0.9},
    ),
    "disparity": (
        "--groups channel --metrics accuracy",
        {"groups": "channel", "metrics": "accuracy"},
    ),
    "monitor": (f"{IN_WORDS} --every 1w --until last", WINTER | {"every": "1w", "until": "last"}),
    "estimate": (f"{IN_WORDS} --labelled-until 2w", WINTER | {"labelled_until": "2w"}),
    "explain_change": (IN_WORDS, WINTER),
    "labels_needed": ("--within 0.05", {"within": 0.05}),
    "audit_sample": ("--n 50 --seed 3", {"n": 50, "seed": 3}),
    "decide": ("--threshold 0.2", {"threshold": 0.2}),
    "rollup": ("--by channel", {"by": "channel"}),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    ROWS.write_parquet("rows.parquet")
    ROWS.write_csv("rows.csv")
    ROWS.clf.report(by=["country", "channel"]).write_parquet("saved.parquet")


@pytest.fixture
def run(capsys):
    return lambda line: (main(shlex.split(line)), *capsys.readouterr())


def test_every_method_is_tried():
    assert {*COMMANDS, "review", "to_html"} == set(METHODS)


@pytest.mark.parametrize("method", COMMANDS)
def test_the_script_gives_the_librarys_table(method, run):
    words, arguments = COMMANDS[method]
    data = "saved.parquet" if method == "rollup" else "rows.parquet"
    subprocess.run([SCRIPT, method, data, *words.split(), "--out", "out.parquet"], check=True)
    assert_same(
        pl.read_parquet("out.parquet"), getattr(pl.read_parquet(data).clf, method)(**arguments)
    )
    code, printed, _ = run(f"{method.replace('_', '-')} {data} {words}")
    assert (code, max(map(len, printed.splitlines())) <= 80) == (0, True)
    for kind in ("csv", "jsonl", "json", "xlsx", "md"):
        assert run(f"{method} {data} {words} --out out.{kind}")[0] == 0


@pytest.mark.parametrize(
    ("line", "code", "said"),
    [
        ("check rows.csv --at-least recall=0.99", 1, "1 of 1 checks did not pass"),
        (
            "compare rows.csv --challenger challenger --margin recall=0.001 --by country",
            1,
            "did not pass",
        ),
        ("compare rows.csv --challenger challenger --by country", 0, ""),
        ("disparity rows.csv --groups country", 1, "did not pass"),
        (f"monitor rows.parquet {IN_WORDS} --every 1w --until 2025-04-20", 1, "rows are missing"),
        ("report rows.csv --by contry", 2, "Did you mean 'country'"),
        ("report rows.csv --time time --every 1w", 2, "as in --time-zone 'UTC'"),
        ("report nothing.csv", 2, "no file 'nothing.csv'"),
        ("report rows.csv --out rows.csv", 2, "one of the inputs"),
        ("report rows.csv --out out.xls", 2, "must end in"),
        ("report rows.csv --ci 0.9 --ci 0.8", 2, "takes one value"),
        ("check rows.csv --at-least recall=0.9 recall=0.1", 2, "twice"),
        ("report rows.csv --every 1w", 2, "Add --time, naming"),
        ("report rows.csv --by contry", 2, "--by 'contry' is not"),
        ("example rows.csv", 2, "exists already"),
    ],
)
def test_exit_codes(run, line, code, said):
    before = Path("rows.csv").read_bytes()
    found, _, message = run(line)
    assert (found, said in message) == (code, True)
    assert Path("rows.csv").read_bytes() == before


def test_failures_come_first_with_their_limits(run):
    _, printed, _ = run(
        "check rows.csv --by channel --threshold 0.2 --at-least recall=0.3 "
        "--at-most fpr=0.001 --confidence 0.9"
    )
    assert re.search(r"app +fpr +0.1% +\S+% +\(\S+% to \S+%\) +fail", printed.splitlines()[2])
    assert "\x1b" not in printed


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical(pl.Categories("countries"))])
def test_a_users_text_stays_text(run, dtype):
    nasty = "=HYPERLINK(1)|<b>*x*\x1b[2J\x9b"
    ROWS.with_columns(country=pl.lit(nasty).cast(dtype)).write_parquet("rows.parquet")
    assert not re.search("[\x1b\x9b]", run("report rows.parquet --by country")[1])
    for kind in ("csv", "md"):
        run(f"report rows.parquet --by country --out out.{kind}")
    assert pl.read_csv("out.csv")["country"].item() == f"'{nasty}"
    assert r"(1)\|\<b\>\*x\*" in Path("out.md").read_text("utf-8")


def test_a_failed_write_leaves_the_old_file(run, monkeypatch):
    def fail(_, file):
        file.write(b"half")
        raise OSError("The disk is full")

    Path("out.csv").write_text("old")
    before = set(os.listdir())
    monkeypatch.setattr(pl.DataFrame, "write_csv", fail)
    assert run("report rows.csv --out out.csv")[0] == 2
    assert (Path("out.csv").read_text(), set(os.listdir())) == ("old", before)


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_labels_from_another_file(run, kind):
    getattr(ROWS.drop("y_true"), f"write_{kind}")(f"scores.{kind}")
    frauds = ROWS.filter(y_true=1).select("id", "y_true")
    line = f"report scores.{kind} --labels-from labels.csv --on id"
    frauds.write_csv("labels.csv")
    filled = "--otherwise 0 --labelled-until all"
    for more, unlabelled in (("", len(ROWS) - len(frauds)), (filled, 0)):
        assert run(f"{line} {more} --out out.parquet")[0] == 0
        assert pl.read_parquet("out.parquet")["n_unlabelled"].item() == unlabelled
    assert_same(pl.read_parquet("out.parquet"), ROWS.clf.report())
    for labels, said in (
        (pl.concat([frauds] * 2), "more than once"),
        (frauds.with_columns(pl.col("id").shift()), "have no 'id'"),
        (frauds.with_columns(pl.col("id").cast(pl.String).str.zfill(4)), "leading zeros"),
        (frauds.with_columns(pl.col("id") + 10**6), "No row has"),
    ):
        labels.write_csv("labels.csv")
        code, _, message = run(f"{line} {filled}")
        assert (code, said in message) == (2, True)


def test_filled_in_labels_need_a_date(run):
    # The model finds half the frauds, and February's miss has not been reported yet.
    Path("scores.csv").write_text(
        "id,day,y_score\n1,2026-01-01,0.9\n2,2026-01-01,0.1\n3,2026-01-01,0.1\n"
        "4,2026-02-01,0.9\n5,2026-02-01,0.1\n"
    )
    Path("labels.csv").write_text("id,y_true\n1,1\n2,1\n4,1\n")
    line = "report scores.csv --labels-from labels.csv --on id --otherwise 0 --out out.parquet"
    for undated in ("", "--labelled-until none"):
        assert run(f"{line} {undated}")[0] == 2
    assert "pass --labelled-until 'all'" in run(line)[2]
    for dated, recall in (("all", 2 / 3), ("2026-01-15 --time day", 1 / 2)):
        assert run(f"{line} --labelled-until {dated}")[0] == 0
        assert pl.read_parquet("out.parquet")["recall"].item() == recall

    job = 'data = "scores.csv"\nlabels_from = "labels.csv"\non = "id"\notherwise = 0\n'
    steps = '[report]\nlabelled_until = "all"\n[check]\nat_least = { recall = 0.6 }\n'
    Path("job.toml").write_text(job + steps)
    code, _, message = run("run job.toml")
    assert (code, "labelled_until='all'" in message) == (2, True)


def test_a_policy_and_a_reference_as_files(run):
    run("pick_threshold rows.csv --by channel --out policy.parquet")
    assert run("check rows.csv --threshold policy.parquet --at-least recall=0.3")[0] == 0
    assert run("monitor rows.csv --reference rows.parquet --metrics recall")[0] == 0


def test_the_guides_file(run):
    guide = (Path(__file__).parents[2] / "docs/operate/command-line.md").read_text("utf-8")
    Path("job/scores").mkdir(parents=True)
    rows = clframe.datasets.make_alerts(60_000).with_row_index("payment")
    rows.drop("y_true").write_parquet("job/scores/all.parquet")
    rows.filter(y_true=1).select("payment", fraud="y_true").write_csv("job/chargebacks.csv")
    text = re.search(r"(?s)```toml\n(.*?)```", guide)[1]
    Path("job/review.toml").write_text(text)
    assert run("run job/review.toml --until last")[0] == 0
    assert all(Path("job", name).exists() for name in re.findall(r'out = "(.*)"', text))
    Path("job/review.html").unlink()
    Path("job/review.toml").write_text(text.replace("recall = 0.5", "recall = 0.99"))
    assert (run("run job/review.toml --until last")[0], Path("job/review.html").exists()) == (
        1,
        True,
    )


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('data = "rows.csv"\n[check]\nat_leest = {recall = 0.5}', "Did you mean 'at_least'"),
        ('data = "rows.csv"\ntreshold = 0.2\n[report]', "Did you mean 'threshold'"),
        ('data = "rows.csv"\n[chek]\n[report]', "Did you mean 'check'"),
        ('data = "rows.csv"\nat_least = {recall = 0.5}\n[report]', "no step there takes"),
        ('data = "rows.csv"\n[monitor]', "needs reference"),
        ('data = "rows.csv"\n[[report]]\nout = "a.md"\n[[report]]\nout = "a.md"', "Two steps"),
        ('data = "rows.csv"\n[to_html]\nout = "job.toml"', "one of the inputs"),
        ("[report", "not TOML"),
    ],
)
def test_a_bad_toml_file(run, text, said):
    Path("job.toml").write_text(text)
    code, _, message = run("run job.toml")
    assert (code, said in message) == (2, True)


def test_slow_work_shows_progress_on_a_terminal_and_ends_quietly():
    os.mkfifo("slow.toml")
    screen, terminal = os.openpty()
    command = [sys.executable, "-m", "clframe", "run", "slow.toml"]
    with subprocess.Popen(command, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as process:
        shown = b""
        while b"Reading slow.toml" not in shown and select.select([screen], [], [], 60)[0]:
            shown += os.read(screen, 1000)
        process.send_signal(signal.SIGINT)
    os.write(terminal, b".")
    shown += os.read(screen, 100_000)
    os.close(screen)
    os.close(terminal)
    assert (b"Reading slow.toml" in shown, b"Traceback" in shown) == (True, False)
    assert process.returncode == -signal.SIGINT


def test_a_steps_bounds_add_to_the_shared_ones(run):
    text = 'data = "rows.csv"\nat_least = {recall = 0.99}\n[check]\nat_least = {precision = 0.1}'
    Path("job.toml").write_text(text)
    assert run("run job.toml")[0] == 1


def test_a_job_is_told_the_present(run):
    top = 'data = "rows.csv"\ntime = "time"\ntime_zone = "UTC"\n'
    step = '[monitor]\nreference = ["none", 2025-03-03]\nevery = "1w"\nmetrics = "total_scored"'
    Path("job.toml").write_text(top + step)
    assert [run(f"run job.toml --until 2025-04-{day}")[0] for day in ("01", "14")] == [0, 1]
    Path("job.toml").write_text(top + "[report]")
    assert run("run job.toml --until 2025-04-14")[0] == 2


def test_the_table_is_one_block_with_its_notes_below(run, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    rows = ["a,1,0.9", "a,1,0.2", "a,0,0.1", "a,0,0.1", "b,0,0.1"]
    Path("few.csv").write_text("\n".join(["shop,y_true,y_score", *rows]))
    assert run("report few.csv --by shop")[1].splitlines() == [
        "shop  n  prevalence  recall  precision    mcc  accuracy  notes",
        "─" * 62,
        "a     4       50.0%   50.0%     100.0%  0.577     75.0%  1,2",
        "b     1        0.0%       -          -      -    100.0%  2,3,4",
        "",
        "1 few_positives: fewer than ten positives, so the figures are rough.",
        "2 few_negatives: fewer than ten negatives, so the figures are rough.",
        "3 no_positives: there is no positive to find.",
        "4 never_alerts: the model raised no alert.",
        "In every row, the threshold is 0.5.",
    ]
    with_intervals = run("report rows.csv --by country --ci 0.95")[1].splitlines()
    assert with_intervals[0].split()[2:7] == list(MAIN_METRICS)
    assert max(map(len, with_intervals)) <= 100
    assert run("report few.csv --metrics f1 npv")[1].split()[:3] == ["n", "f1", "npv"]


def test_every_note_is_explained():
    assert {*NOTES, COMPUTED_KEY} == NOTE_MEANINGS.keys()


def test_a_submission_beside_its_solution(run):
    Path("submission.csv").write_text("id,Survived\n1,1\n2,1\n3,0\n4,0\n")
    Path("solution.csv").write_text("id,Survived,Usage\n4,1,private\n3,0,a\n2,0,a\n1,1,a\n")
    line = "submission.csv --labels-from solution.csv --on id --y-true Survived --y-pred Survived"
    assert run(f"report {line} --by Usage --out out.parquet")[0] == 0
    table = pl.read_parquet("out.parquet").select("Usage", "tp", "fp", "fn", "tn")
    assert table.rows() == [("a", 1, 1, 0, 1), ("private", 0, 0, 1, 0)]


def test_the_file_of_labels_replaces_stale_ones_and_repeats_are_said(run):
    Path("scores.csv").write_text("id,y_true,y_score\n1,0,0.9\n1,0,0.8\n1,0,0.7\n2,0,0.1\n")
    Path("labels.csv").write_text("id,y_true\n1,1\n2,0\n")
    code, _, message = run("report scores.csv --labels-from labels.csv --on id --out out.parquet")
    assert (code, pl.read_parquet("out.parquet")["tp"].item()) == (0, 3)
    assert "1 stands 3 times" in message


@pytest.mark.parametrize("label", ["y_true", "fraud"])
@pytest.mark.parametrize("reference", ["ref.csv", "ref.parquet"])
def test_production_rows_need_no_labels(run, label, reference):
    rows = ROWS.rename({"y_true": label}).with_columns(pl.col("time").dt.replace_time_zone(None))
    live, earlier = rows[::2].drop(label), rows[1::2]
    live.write_csv("live.csv")
    getattr(earlier, f"write_{reference[4:]}")(reference)
    line = f"live.csv --reference {reference} --y-true {label} --time time --every 1q"
    assert run(f"estimate {line} --out out.parquet")[0] == 0
    unlabelled = live.with_columns(pl.lit(None, pl.Int8).alias(label))
    expected = unlabelled.clf.estimate(earlier, y_true=label, time="time", every="1q")
    assert_same(pl.read_parquet("out.parquet"), expected)
    assert run(f"monitor live.csv --reference {reference} --y-true {label}")[0] == 0


def test_numbers_as_classes_beside_text(run):
    Path("codes.csv").write_text("y_true,y_pred\n01,10\n10,10\n12,12\n02,12\n")
    line = "report codes.csv --average per_class --classes 02 10 --out out.parquet"
    assert run(line)[0] == 0
    table = pl.read_parquet("out.parquet").select("class_label", "tp", "fp", "fn")
    assert table.rows() == [("02", 0, 0, 1), ("10", 1, 1, 0)]


def test_a_file_without_a_header_and_a_negative_threshold(run):
    Path("bare.csv").write_text("1,0.9\n0,-0.2\n1,0.4\n0,0.1\n")
    line = "report bare.csv --columns y_true y_score --threshold -1e-3 --out out.parquet"
    assert run(line)[0] == 0
    assert pl.read_parquet("out.parquet").select("n", "fp", "threshold").row(0) == (4, 1, -0.001)


@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
def test_from_a_pipe_to_a_pipe(name):
    command = [sys.executable, "-m", "clframe", "report", "-", "--out", "/dev/stdout"]
    done = subprocess.run(command, input=Path(name).read_bytes(), capture_output=True, check=True)
    assert pl.read_csv(done.stdout)["tp"].item() == ROWS.clf.report()["tp"].item()


@pytest.mark.parametrize("error", [MemoryError(), ZeroDivisionError("of ours")])
def test_only_a_gate_exits_with_1(run, monkeypatch, error):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(pl.LazyFrame, "collect", fail)
    code, _, message = run("check rows.parquet --at-least recall=0.1")
    assert (code, len(message.splitlines()), "rows.parquet" in message) == (2, 1, True)


def test_an_interrupted_write_leaves_nothing():
    script = (
        "import signal, polars as pl; from clframe._cli.main import main;"
        "pl.DataFrame.write_csv = lambda *_: signal.raise_signal(signal.SIGINT);"
        "main(['report', 'rows.csv', '--out', 'out.csv'])"
    )
    before = set(os.listdir())
    done = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (done.returncode, done.stderr, set(os.listdir())) == (-signal.SIGINT, b"", before)


def test_failures_in_a_file_are_shown_as_a_table(run):
    code, _, message = run("check rows.csv --at-least recall=0.99 --out out.csv")
    assert code == 1
    assert re.search(r"(?m)^recall +99.0% +\d+\.\d% +fail", message)


def test_the_command_loads_no_pandas_which_still_gets_its_accessor():
    script = (
        "import sys; from clframe._cli.main import main; main(['report', 'rows.csv']);"
        "assert 'pandas' not in sys.modules;"
        "import pandas; pandas.read_csv('rows.csv').clf.report()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"clframe {clframe.__version__}\n"


def test_the_guides_table(run):
    guide = (Path(__file__).parents[2] / "docs/operate/command-line.md").read_text("utf-8")
    line, printed = re.search(r"(?s)```text\n\$ clframe (.*?)\n(.*?)```", guide).groups()
    run("example scores.csv")
    assert run(line)[1] == printed


@pytest.mark.parametrize("options", ["--y-pred y_true", "--y-pred guess --unscored wrong"])
def test_a_submission_does_not_pass_on_the_answers_that_it_left_out(run, options):
    Path("submission.csv").write_text("id,y_true,guess\n1,1,1\n4,0,0\n")
    Path("solution.csv").write_text("id,y_true\n1,1\n2,1\n3,1\n4,0\n")
    line = f"check submission.csv --labels-from solution.csv --on id {options}"
    assert run(f"{line} --at-least recall=0.9")[0] == 1


def test_a_policy_that_lost_its_leading_zeros_is_refused(run):
    Path("shops.csv").write_text("shop,y_true,y_score\n01,1,0.4\n02,0,0.1\n")
    Path("policy.csv").write_text("shop,threshold\n1,0.3\n2,0.3\n")
    code, _, message = run("report shops.csv --threshold policy.csv --default-threshold 0.5")
    assert (code, "'1' where the rows have '01'" in message) == (2, True)


def test_nothing_is_written_into_a_folder_of_inputs(run):
    Path("parts").mkdir()
    ROWS.write_csv("parts/a.csv")
    assert run("decide parts --out parts/decided.csv")[0] == 2


def test_a_value_that_fails_does_not_look_like_its_requirement(run):
    pl.DataFrame({"tp": 8999, "fp": 0, "fn": 1001, "tn": 9}).write_csv("counts.csv")
    assert re.search("90.00% +89.99% +fail", run("check counts.csv --at-least recall=0.9")[1])


@pytest.mark.parametrize(
    ("line", "column"),
    [
        ("compare rows.csv --challenger challenger --by country channel", "difference"),
        ("disparity rows.csv --groups country", "ratio"),
        (f"explain_change rows.parquet {IN_WORDS} --by country", "contribution"),
    ],
)
def test_a_narrow_terminal_keeps_the_main_column(run, line, column):
    assert column in " ".join(run(line)[1].splitlines()[:2]).split()
