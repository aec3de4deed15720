"""From a command or a TOML file to its steps, and from their outcome to an exit code."""

import io
import os
import re
import signal
import sys
import time
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Thread
from typing import Any

import polars as pl

from clframe import _files
from clframe._call.capabilities import METHODS
from clframe._cli import output
from clframe._cli.arguments import OF_DATA, ROLES, flag, options_of, parser
from clframe._cli.inputs import load
from clframe._cli.steps import Step, refuse_overwriting
from clframe.datasets import make_alerts
from clframe.errors import ClframeError, SchemaError, closest_match, listing

_QUIET_SECONDS = 2
_LINE = re.compile(r"\x60(\w+)=('[^']*'|[\w.-]+)\x60")
"""A hint of one plain argument, which can be typed as an option."""


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    given = {k: v for k, v in vars(parser().parse_args(argv)).items() if v is not None}
    command = given.pop("command").replace("-", "_")
    try:
        with _interruptible(), _progress():
            if command == "example":
                return _example(Path(given["file"]))
            rows, steps, inputs = (
                _from_toml(Path(given.pop("file")), given)
                if command == "run"
                else _from_words(command, given)
            )
            refuse_overwriting(steps, inputs)
            # Every step runs, so that a gate that fails still leaves its page.
            passed = [step.run(rows, is_named=command == "run") for step in steps]
        return int(not all(passed))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ClframeError, OSError, ModuleNotFoundError, pl.exceptions.PolarsError) as error:
        message = str(error) if isinstance(error, ClframeError) else str(error).split("\n")[0]
        if command != "run":
            message = _LINE.sub(lambda line: f"{flag(line[1])} {line[2]}", message)
        output.say(f"clframe: {message}", sys.stderr)
        return 2


def _example(path: Path) -> int:
    if path.exists():
        raise SchemaError(f"{path} exists already. Name a new file.")
    output.write(make_alerts(20_000).with_columns(pl.col("time").dt.replace_time_zone(None)), path)
    output.say(f"20,000 synthetic payments are in {path}.", sys.stderr)
    return 0


def _from_words(
    method: str, words: dict[str, list[str]]
) -> tuple[_files.Rows, list[Step], list[Path]]:
    data, options = words.pop("data"), ROLES | OF_DATA | options_of(method)

    def values(names: Sequence[str], columns: list[str]) -> dict[str, Any]:
        return {n: options[n].value(n, words[n] or ["true"], columns) for n in names if n in words}

    for name in (n for n, own in words.items() if len(own) > 1 and not options[n].takes_several):
        raise SchemaError(f"{flag(name)} takes one value, and has {listing(words[name])}.")
    typed = [word for own in words.values() for word in own]
    rows, inputs = load(
        data,
        values([*OF_DATA, "y_true"], []),
        [*typed, *_files.names_in(values([*words], []))],
        Path(),
    )
    own = values([name for name in words if name not in OF_DATA], rows.collect_schema().names())
    return rows, [Step.checked(method, own, Path())], inputs


def _from_toml(path: Path, typed: Mapping[str, str]) -> tuple[_files.Rows, list[Step], list[Path]]:
    try:
        top = tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise SchemaError(f"{path} is not TOML: {error}") from error
    # `bands` is a step if it is a table, and else that step's argument.
    is_step = {
        k: k in METHODS and isinstance(v[0] if isinstance(v, list) and v else v, dict)
        for k, v in top.items()
    }
    tables = [
        (k, own)
        for k, v in top.items()
        if is_step[k]
        for own in (v if isinstance(v, list) else [v])
    ]
    shared = {k: v for k, v in top.items() if not is_step[k]}
    taken = {name for method, _ in tables for name in options_of(method)} - {"out"}
    _refuse_unknown(shared, ["data", *OF_DATA, *ROLES, *taken], [*METHODS], f"{path}")
    if "data" not in shared or not tables:
        raise SchemaError(f'{path} needs data = "scores.csv", and a step such as [report].')
    steps = []
    for method, own in tables:
        known = [*options_of(method), *ROLES]
        _refuse_unknown(own, known, [], f"[{method}] of {path}")
        inherited = {k: v for k, v in shared.items() if k in known}
        if "at" in own or "threshold" in own:
            inherited = {k: v for k, v in inherited.items() if k not in ("at", "threshold")}
        # A step's bounds add to those at the top.
        bounds = {
            k: inherited[k] | own[k]
            for k in ("at_least", "at_most", "margin")
            if isinstance(inherited.get(k), dict) and isinstance(own.get(k), dict)
        }
        given = inherited | own | bounds
        if "until" in known and "every" in given:
            given |= typed
        steps.append(Step.checked(method, given, path.parent))
    if typed and not any("until" in step.arguments for step in steps):
        raise SchemaError(f"--until is for a [monitor] or a page with every, and {path} has none.")
    names = [name for step in steps for name in _files.names_in(step.arguments)]
    rows, inputs = load(shared["data"], shared, [*names, *_files.names_in(shared)], path.parent)
    return rows, steps, [*inputs, path]


def _refuse_unknown(
    given: Mapping[str, object], known: list[str], also: list[str], where: str
) -> None:
    for key in (key for key in given if key not in known):
        near = closest_match(key, [*known, *also])
        hint = f" Did you mean {near!r}?" if near not in (None, key) else ""
        raise SchemaError(f"{where} has {key!r}, which no step there takes.{hint}")


@contextmanager
def _interruptible() -> Iterator[None]:
    """Ctrl-C ends the process at once, and not when a query next looks up."""
    before = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


@contextmanager
def _progress() -> Iterator[None]:
    is_done, start = Event(), time.monotonic()

    def tell() -> None:
        pause = _QUIET_SECONDS
        while not is_done.wait(pause):
            print(f"clframe: working, {time.monotonic() - start:.0f} s so far", file=sys.stderr)
            pause = min(2 * pause, 60)

    Thread(target=tell, daemon=True).start()
    try:
        yield
    finally:
        is_done.set()
