"""From a command line to its steps, and from their outcome to an exit code."""

import io
import os
import re
import signal
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import polars as pl

from clframe._cli import output
from clframe._cli.arguments import (
    FILE_OPTIONS,
    ROLE_OPTIONS,
    as_options,
    method_options,
    parse_command_line,
)
from clframe._cli.inputs import Inputs, read_inputs
from clframe._cli.job_file import read_job
from clframe._cli.progress import progress
from clframe._cli.steps import Step, refuse_overwriting
from clframe._files.wanted_columns import WantedColumns, columns_for_call
from clframe.datasets import make_alerts
from clframe.errors import ClframeError, SchemaError

PASSED, GATE_STOPPED, FAILED = 0, 1, 2
_NAMING_CLASSES = ("labels", "classes", "pos_label")
_BROKEN_PIPE = 141
"""What a shell reports for any program whose reader has gone, as `head` does."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    words = parse_command_line(
        sys.argv[1:] if argv is None else argv, import_module("clframe").__version__
    )
    command = words.pop("command").replace("-", "_")
    try:
        # Ctrl-C ends the process at once, and not when a long query next looks up.
        with output.on_interrupt(signal.SIG_DFL):
            return _run(command, dict(words))
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        # polars reports a closed pipe as an error of its own.
        if isinstance(error, BrokenPipeError) or str(error).startswith("Broken pipe"):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return _BROKEN_PIPE
        # Left to Python, any error would exit with 1, as if a gate had stopped.
        message = _describe(error, words.get("file") or words["data"][0])
        if command != "run":
            message = as_options(message)
        output.warn(f"clframe: {message}")
        return FAILED


def _describe(error: BaseException, file_name: str) -> str:
    """Return one line that names the file and the cause."""
    if isinstance(error, MemoryError):
        return f"{file_name}: there is not enough memory. Use fewer rows or slices, or parquet."
    cause = str(error).strip()
    if not isinstance(error, ClframeError):
        cause = cause.partition("\n")[0] or type(error).__name__
    names_a_file = file_name in cause or re.search(
        r"\w\.(csv|tsv|parquet|jsonl?|xlsx|toml)\b", cause
    )
    return cause if names_a_file or file_name == "-" else f"{file_name}: {cause}"


def _run(command: str, words: dict[str, Any]) -> int:
    """Run a command with the words of its options, and return whether every gate passed."""
    if command == "example":
        _write_example(Path(words["file"]))
        return PASSED
    if command == "run":
        job = Path(words["file"])
        inputs, steps = _from_job_file(job, words.get("until"))
        input_paths = [job]
    else:
        inputs, steps = _from_words(command, words)
        input_paths = []
    refuse_overwriting(steps, [*input_paths, *inputs.paths])
    # Every step runs, so that a gate that stops still leaves its page.
    passed = [step.run(inputs, show_name=command == "run") for step in steps]
    return PASSED if all(passed) else GATE_STOPPED


def _write_example(path: Path) -> None:
    if path.exists():
        raise SchemaError(f"{path} exists already. Name a new file.")
    rows = make_alerts(20_000).with_columns(pl.col("time").dt.replace_time_zone(None))
    output.write_table(rows, path)
    output.warn(f"20,000 synthetic payments are in {path}.")


def _from_job_file(path: Path, until: str | None) -> tuple[Inputs, list[Step]]:
    """Return the rows of a job, read once for all its steps, and those steps."""
    with progress(f"Reading {path}"):
        settings, steps = read_job(path, until)
    _require_date_for_filled_labels(settings, steps)
    wanted = WantedColumns({})
    for step in steps:
        wanted |= step.wanted_columns()
    return read_inputs(settings, wanted, _model_columns(steps), path.parent), steps


def _from_words(method: str, words: dict[str, list[str]]) -> tuple[Inputs, list[Step]]:
    """Return the rows that a single command names, and its one step."""
    data = words.pop("data")
    options = ROLE_OPTIONS | FILE_OPTIONS | method_options(method)

    def parse(columns: Collection[str]) -> dict[str, Any]:
        return {
            name: options[name].parse(name, typed or ["true"], columns)
            for name, typed in words.items()
        }

    def as_step(arguments: dict[str, Any]) -> Step:
        return Step.from_arguments(
            method, {name: arguments[name] for name in arguments.keys() - FILE_OPTIONS}, Path()
        )

    # Whether 2024 is a number or a column, and a,b one column or two, depends on the header. So
    # every column that the words could name is asked for, and they are parsed again afterwards.
    whole_words = [word for typed in words.values() for word in typed]
    pieces = [piece for word in whole_words for piece in re.split("[,=]", word)]
    settings = parse(columns=()) | {"data": data}
    provisional = as_step(parse(columns=()))
    _require_date_for_filled_labels(settings, [provisional])
    wanted = provisional.wanted_columns()
    for columns in (whole_words, pieces):
        wanted |= columns_for_call(method, parse(columns))
    inputs = read_inputs(settings, wanted, _model_columns([provisional]), Path())
    arguments = parse(inputs.rows.names)
    label = arguments.get("y_true", "y_true")
    if isinstance(label, str) and inputs.rows.frame.collect_schema().get(label) == pl.String:
        # Among classes such as 01 and other, 10 is text too.
        for name in words.keys() & _NAMING_CLASSES:
            arguments[name] = replace(options[name], annotation="Sequence[str]").parse(
                name, words[name], ()
            )
    return inputs, [as_step(arguments)]


def _require_date_for_filled_labels(settings: Mapping[str, Any], steps: Sequence[Step]) -> None:
    """Refuse `otherwise` unless every step says until when the file of labels is complete."""
    is_undated = any(step.arguments.get("labelled_until") is None for step in steps)
    if settings.get("otherwise") is not None and is_undated:
        raise SchemaError(
            "Filling in labels would hide each miss that has not been reported yet. Say how long "
            "labels take to come, as in labelled_until='30d' with time= for the column of times. "
            "If every label is final, pass labelled_until='all'."
        )


def _model_columns(steps: Sequence[Step]) -> list[object]:
    """Return the columns that any step names as the output of a model."""
    columns = []
    for step in steps:
        for role in ("y_score", "y_pred", "challenger"):
            named = step.arguments.get(role, role)
            columns += named if isinstance(named, list) else [named]
    return columns
