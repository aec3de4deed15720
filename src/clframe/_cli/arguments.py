"""The commands and their options, from the signatures and docstrings of `Evaluation`."""

import inspect
import re
from argparse import ArgumentParser
from dataclasses import dataclass
from typing import get_type_hints

from clframe._call.capabilities import METHODS
from clframe._spec.roles import StandingRoles
from clframe.errors import SchemaError
from clframe.evaluation import Evaluation

_WORDS = {"true": True, "false": False, "none": None}


@dataclass(frozen=True)
class Option:
    type: str
    """Its annotation, spelt out."""
    help: str
    is_required: bool = False

    @property
    def takes_several(self) -> bool:
        return bool(re.search(r"Sequence|Iterable|Mapping|tuple", self.type))

    def value(self, name: str, words: list[str], columns: list[str]) -> object:
        """What was typed, as the method takes it. A column's name stays as it is."""
        plain = set(columns) if "Hashable" in self.type else set()
        if self.takes_several:
            words = [
                part for word in words for part in ([word] if word in plain else word.split(","))
            ]

        def read(word: str) -> object:
            return (
                word
                if word in plain or not re.search("int|float|Any|tuple|bool", self.type)
                else literal(word)
            )

        if "Mapping" in self.type and all("=" in word and word not in plain for word in words):
            found: dict[object, object] = {}
            for key, _, value in (word.rpartition("=") for word in words):
                metric, is_of_class, label = key.partition(":")
                if (
                    is_of_class
                    and name in ("at_least", "at_most")
                    and isinstance(own := found.setdefault(metric, {}), dict)
                ):
                    own[literal(label)] = literal(value)
                elif literal(key) in found:
                    raise SchemaError(f"{flag(name)} has {key} twice. Keep one.")
                else:
                    found[key if name == "bands" else literal(key)] = (
                        value if value in columns else literal(value)
                    )
            return found
        values = list(map(read, words))
        is_one = len(values) == 1 and not (
            name in ("thresholds", "bands", "bins") and isinstance(values[0], float)
        )
        return values[0] if is_one else values


def literal(word: str) -> object:
    if re.fullmatch(r"[+-]?(0|[1-9]\d*)", word):
        return int(word)
    if re.fullmatch(r"[+-]?((0|[1-9]\d*)?(\.\d+)?(?<=\d)([eE][+-]?\d+)?|inf)", word):
        return float(word)
    return _WORDS.get(word.lower(), word)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def entries(section: str) -> dict[str, str]:
    return {found[1]: found[0] for found in re.finditer(r"(?m)^\**(\w+).*\n(?: .*\n)+", section)}


def _described(function: object) -> dict[str, str]:
    section = (inspect.getdoc(function) or "").split("\nReturns\n")[0] + "\n"
    return {
        name: " ".join(text.split("\n", 1)[1].split()) for name, text in entries(section).items()
    }


_OF_ROLES = _described(Evaluation)
ROLES = {
    name: Option(str(hint), _OF_ROLES[name]) for name, hint in get_type_hints(StandingRoles).items()
}
OF_DATA = {
    "labels_from": Option("str", "A file or glob with the labels, to join to the rows."),
    "on": Option("Sequence[str]", "The column or columns to join them on."),
    "otherwise": Option("Any", "The label of rows without a match, which are else unlabelled."),
}
_OUT = Option("str", "Write the whole table to this .parquet, .csv, .jsonl or .md file.")
_LATEST = Option("str", "The stretch at the end that decides the exit code. By default 90d.")


def options_of(method: str) -> dict[str, Option]:
    """Its own arguments, and where its result goes."""
    function = getattr(Evaluation, method)
    hints, described = get_type_hints(function), _described(function)
    found = {
        name: Option(str(hints[name]), described[name], parameter.default is parameter.empty)
        for name, parameter in inspect.signature(function).parameters.items()
        if name not in ("self", "roles")
    }
    out = found.pop("path", _OUT)
    return found | {"out": out} | ({"latest": _LATEST} if method == "monitor" else {})


def parser() -> ArgumentParser:
    found = ArgumentParser(
        "clframe",
        description="Evaluate a classifier from a file of its predictions.",
        epilog="The exit code is 0; 1 if a gate does not pass; 2 for bad input.",
        allow_abbrev=False,
    )
    commands = found.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for method in METHODS:
        question = (inspect.getdoc(getattr(Evaluation, method)) or "").split("\nParameters\n")[0]
        aliases = [method.replace("_", "-")] * ("_" in method)
        command = commands.add_parser(
            method,
            aliases=aliases,
            help=question.split("\n\n")[0].replace("%", "%%"),
            description=question,
            allow_abbrev=False,
        )
        command.add_argument(
            "data",
            nargs="+",
            metavar="FILE",
            help="parquet, CSV, TSV, JSON lines or xlsx, or a glob",
        )
        own = options_of(method)
        groups = {
            "arguments": own,
            "what the columns mean": {k: v for k, v in ROLES.items() if k not in own},
            "labels in another file": OF_DATA,
        }
        for title, options in groups.items():
            group = command.add_argument_group(title)
            for name, option in options.items():
                count = "*" if "bool" in option.type else "+" if option.takes_several else 1
                group.add_argument(
                    flag(name),
                    dest=name,
                    nargs=count,
                    action="extend",
                    metavar="X",
                    required=option.is_required,
                    help=option.help.replace("%", "%%"),
                )
    run = commands.add_parser("run", help="Run the steps of a TOML file.")
    run.add_argument("file")
    run.add_argument("--until", metavar="X", help="The present, for each monitor and page in it.")
    example = commands.add_parser("example", help="Write a file of synthetic predictions.")
    example.add_argument("file")
    return found
