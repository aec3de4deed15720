"""Reading a job file: TOML with the data and shared arguments at the top, and a table per step."""

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from clframe._call.capabilities import METHODS
from clframe._cli.arguments import FILE_OPTIONS, ROLE_OPTIONS, method_options
from clframe._cli.steps import Step
from clframe.errors import SchemaError, closest_match

_NOT_SHARED = {"monitor": "margin", "check": "latest"}
"""At the top of a file, `margin` is the challenger's and `latest` is the monitor's."""


def read_job(path: Path, until: str | None) -> tuple[dict[str, Any], list[Step]]:
    """Return the settings at the top of a job file, and its steps.

    `until` is the present, as the command was told it, for each step that has windows.
    """
    try:
        settings = tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise SchemaError(f"{path} is not TOML: {error}") from error
    tables = _pop_step_tables(settings)
    step_options = {
        name
        for method, _ in tables
        for name in method_options(method)
        if name not in ("out", _NOT_SHARED.get(method))
    }
    if "columns" in settings and "columns" not in step_options:
        settings["column_names"] = settings.pop("columns")
    known = ["data", *FILE_OPTIONS, *ROLE_OPTIONS, *step_options]
    _refuse_unknown(settings, known, str(path), also_suggested=list(METHODS))
    if "data" not in settings or not tables:
        raise SchemaError(f'{path} needs data = "scores.csv", and a step such as [report].')

    steps = []
    for method, table in tables:
        known = [*method_options(method), *ROLE_OPTIONS]
        _refuse_unknown(table, known, f"[{method}] of {path}")
        shared_names = set(known) - {_NOT_SHARED.get(method)}
        shared = {name: settings[name] for name in settings if name in shared_names}
        arguments = _with_shared(table, shared)
        if until and "until" in known and "every" in arguments:
            arguments["until"] = until
        steps.append(Step.from_arguments(method, arguments, path.parent))
    if until and not any("until" in step.arguments for step in steps):
        raise SchemaError(
            f"--until is for a [monitor] or a review with every, and {path} has none."
        )
    return settings, steps


def _pop_step_tables(settings: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """Remove the tables of the steps from a job's settings, and return each with its method."""
    tables = []
    for name in list(settings):
        entries = settings[name] if isinstance(settings[name], list) else [settings[name]]
        # `bands` is a step if it is a table, and otherwise that step's argument.
        if name in METHODS and entries and all(isinstance(entry, dict) for entry in entries):
            tables += [(name, entry) for entry in entries]
            del settings[name]
    return tables


def _with_shared(table: Mapping[str, Any], shared: dict[str, Any]) -> dict[str, Any]:
    """Return a step's arguments. Its own win, except that its requirements add to shared ones."""
    if "at" in table or "threshold" in table:
        shared = {name: value for name, value in shared.items() if name not in ("at", "threshold")}
    arguments = {**shared, **table}
    for name in ("at_least", "at_most", "margin"):
        if isinstance(shared.get(name), dict) and isinstance(table.get(name), dict):
            arguments[name] = shared[name] | table[name]
    return arguments


def _refuse_unknown(
    table: Mapping[str, object],
    known: Sequence[str],
    where: str,
    also_suggested: Sequence[str] = (),
) -> None:
    for name in table:
        if name not in known:
            closest = closest_match(name, [*known, *also_suggested])
            hint = "" if closest in (None, name) else f" Did you mean {closest!r}?"
            raise SchemaError(f"{where} has {name!r}, which no step there takes.{hint}")
