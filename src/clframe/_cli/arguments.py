"""The commands and their options, derived from the signatures and docstrings of `Evaluation`."""

import inspect
import re
from argparse import ArgumentParser
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, get_type_hints

from clframe._call.capabilities import METHODS
from clframe._spec.roles import StandingRoles
from clframe.errors import SchemaError, listing
from clframe.evaluation import Evaluation

_CONSTANTS = {"true": True, "false": False, "none": None}
_INTEGER = re.compile(r"[+-]?(0|[1-9]\d*)")
_FLOAT = re.compile(r"[+-]?((0|[1-9]\d*)?(\.\d+)?(?<=\d)([eE][+-]?\d+)?|inf)")
_NEGATIVE_VALUE = re.compile(r"-(\.?\d|inf$)")
_ARGUMENT_IN_MESSAGE = re.compile(
    # Longer code between backticks matches the last alternative, and so stays as it is.
    r"(?<![\w/.(])(?P<tick>\x60)?(?P<name>\w+)=(?P<value>'[^']*'|[\w-]+(?:\.\d+)?)?"
    r"(?(tick)\x60|(?=[\s,.;:]|$))|\x60[^\x60]*\x60"
)
"""Matches an argument with a plain value or with none, as in time='day' and "Add time=."."""
# One number is a count for these, so a single fraction must be a list of one.
_COUNT_OR_LIST = ("thresholds", "bands", "bins")


@dataclass(frozen=True)
class Option:
    """An argument of a method, as the command takes it."""

    annotation: str
    """Its type as text, which says how words are to be read."""
    help: str
    is_required: bool = False

    @property
    def takes_several(self) -> bool:
        return bool(re.search(r"Sequence|Iterable|Mapping|tuple", self.annotation))

    def parse(self, name: str, words: Sequence[str], columns: Collection[str]) -> object:
        """Return the words that were typed after `--name`, as the value that the method takes.

        A word that is one of `columns` stays as it is, even if it has a comma or is a number.
        """
        if len(words) > 1 and not self.takes_several:
            raise SchemaError(f"{flag(name)} takes one value, and has {listing(words)}.")
        columns = columns if "Hashable" in self.annotation else ()
        if self.takes_several:
            words = [
                part for word in words for part in ([word] if word in columns else word.split(","))
            ]
        if "Mapping" in self.annotation and all(
            "=" in word and word not in columns for word in words
        ):
            return _parse_dict(name, words, columns)
        takes_only_text = not re.search("int|float|Any|tuple|bool", self.annotation)
        values = [word if takes_only_text or word in columns else literal(word) for word in words]
        if len(values) > 1 or (name in _COUNT_OR_LIST and isinstance(values[0], float)):
            return values
        return values[0]


def _parse_dict(name: str, words: Sequence[str], columns: Collection[str]) -> dict[object, Any]:
    """Return the dict of words such as `recall=0.6`, or for one class `precision:spam=0.9`."""
    entries: dict[object, Any] = {}
    for word in words:
        key, _, value = word.rpartition("=")
        metric, names_a_class, label = key.partition(":")
        if names_a_class and name in ("at_least", "at_most"):
            by_class = entries.setdefault(metric, {})
            if not isinstance(by_class, dict):
                raise SchemaError(f"{flag(name)} has {metric} twice. Keep one.")
            by_class[literal(label)] = literal(value)
        elif literal(key) in entries:
            raise SchemaError(f"{flag(name)} has {key} twice. Keep one.")
        else:
            entries[key if name == "bands" else literal(key)] = (
                value if value in columns else literal(value)
            )
    return entries


def literal(word: str) -> object:
    """Return the number, Boolean or None that a word spells, or else the word. 007 is a word."""
    if _INTEGER.fullmatch(word):
        return int(word)
    if _FLOAT.fullmatch(word):
        return float(word)
    return _CONSTANTS.get(word.lower(), word)


def flag(name: str) -> str:
    """Return the option for an argument, such as --y-true for y_true."""
    return "--" + name.replace("_", "-")


def as_options(message: str) -> str:
    """Return a message of the library with its plain arguments as they are typed in a command."""
    parameters = (name for method in METHODS for name in _parameters(method))
    names = {*ROLE_OPTIONS, *parameters, "latest"}

    def as_option(match: re.Match[str]) -> str:
        name = match["name"]
        value = match["value"]
        if name not in names:
            return match[0]
        return flag(name) if value in (None, "True") else f"{flag(name)} {value}"

    return _ARGUMENT_IN_MESSAGE.sub(as_option, message)


def _parameters(method: str) -> list[str]:
    return list(inspect.signature(getattr(Evaluation, method)).parameters)


def _parameter_help(documented: object) -> dict[str, str]:
    """Return the description of each parameter in a numpydoc docstring, on one line."""
    parameters = (inspect.getdoc(documented) or "").split("\nReturns\n")[0] + "\n"
    entries = re.findall(r"(?m)^\**(\w+).*\n((?: .*\n)+)", parameters)
    return {name: " ".join(description.split()) for name, description in entries}


_ROLE_HELP = _parameter_help(Evaluation)
ROLE_OPTIONS = {
    name: Option(str(hint), _ROLE_HELP[name])
    for name, hint in get_type_hints(StandingRoles).items()
}
FILE_OPTIONS = {
    "column_names": Option("Sequence[str]", "The columns of a file without a header, in order."),
    "labels_from": Option("str", "A file, glob or folder with the labels, to join to the rows."),
    "on": Option("Sequence[str]", "The column or columns to join them on."),
    "otherwise": Option(
        "Any",
        "The label of rows without a match, which are else unlabelled. It needs labelled_until.",
    ),
}
_OUT = Option(
    "str", "Write the whole table to this .parquet, .csv, .xlsx, .json, .jsonl or .md file."
)
_OUT_OF_REVIEW = Option(
    "str", "Write the page to this .html file, or the findings to a table's file."
)
_LATEST = {
    "check": Option("str", "With every, the stretch at the end that decides the exit code."),
    "monitor": Option(
        "str",
        "The stretch at the end that decides the exit code. By default it is two windows, plus "
        "the delay of labelled_until or else 30 days.",
    ),
}


def method_options(method: str) -> dict[str, Option]:
    """Return an option for each argument of a method, and those for its output and its gate."""
    function = getattr(Evaluation, method)
    hints = get_type_hints(function)
    descriptions = _parameter_help(function)
    options = {
        name: Option(str(hints[name]), descriptions[name], parameter.default is parameter.empty)
        for name, parameter in inspect.signature(function).parameters.items()
        if name not in ("self", "roles")
    }
    options["out"] = options.pop("path", _OUT_OF_REVIEW if method == "review" else _OUT)
    if method in _LATEST:
        options["latest"] = _LATEST[method]
    return options


def parse_command_line(argv: Sequence[str], version: str) -> dict[str, Any]:
    """Return the command, and the words of each option that was typed. Exit on a wrong one."""
    # argparse takes -1e-3 and -05:00 for options, but never a word that starts with a space.
    words = [f" {word}" if _NEGATIVE_VALUE.match(word) else word for word in argv]
    parsed = vars(_parser(argv[0].replace("-", "_") if argv else "", version).parse_args(words))
    return {name: value for name, value in parsed.items() if value is not None}


def _as_typed(word: str) -> str:
    """Return a word without the space that `parse_command_line` gave it."""
    return word[1:] if word.startswith(" ") and _NEGATIVE_VALUE.match(word[1:]) else word


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Exit with one line, and not with the whole usage."""
        self.exit(2, f"{self.prog}: {message}. See {self.prog} --help.\n")


def _parser(chosen: str, version: str) -> ArgumentParser:
    """Return the parser of all commands. Only the chosen one gets its options, to start sooner."""
    parser = _Parser(
        "clframe",
        description="Evaluate a classifier from a file of its predictions.",
        epilog="The exit code is 0; 1 if a gate does not pass; 2 for any other failure.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"clframe {version}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for method in METHODS:
        question = (inspect.getdoc(getattr(Evaluation, method)) or "").split("\nParameters\n")[0]
        command = commands.add_parser(
            method,
            aliases=[method.replace("_", "-")] if "_" in method else [],
            help=question.split("\n\n")[0].replace("%", "%%"),
            description=question,
            allow_abbrev=False,
        )
        if method == chosen:
            _add_options(command, method)
    run = commands.add_parser("run", help="Run the steps of a TOML file.")
    run.add_argument("file")
    run.add_argument("--until", metavar="X", help="The present, for each monitor and review in it.")
    example = commands.add_parser("example", help="Write a file of synthetic predictions.")
    example.add_argument("file")
    return parser


def _add_options(command: ArgumentParser, method: str) -> None:
    """Add the files and the options of one method. Each option keeps its words as a list."""
    command.add_argument(
        "data",
        nargs="+",
        metavar="FILE",
        type=_as_typed,
        help="CSV, TSV, parquet, Arrow, JSON or xlsx; a glob or a folder of them; or - for a pipe",
    )
    arguments = method_options(method)
    groups = {
        "arguments": arguments,
        "what the columns mean": {
            name: option for name, option in ROLE_OPTIONS.items() if name not in arguments
        },
        "files": FILE_OPTIONS,
    }
    for title, options in groups.items():
        group = command.add_argument_group(title)
        for name, option in options.items():
            flags = [flag(name)]
            if name == "column_names" and "columns" not in arguments:
                flags.insert(0, "--columns")
            group.add_argument(
                *flags,
                dest=name,
                **_how_to_collect(option),
                type=_as_typed,
                metavar="X",
                required=option.is_required,
                help=option.help.replace("%", "%%"),
            )


def _how_to_collect(option: Option) -> dict[str, Any]:
    """Return how argparse is to collect an option's words. One that can be True needs none."""
    can_be_true = "bool" in option.annotation
    if option.takes_several:
        return {"action": "extend", "nargs": "*" if can_be_true else "+"}
    if can_be_true:
        return {"action": "append", "nargs": "?", "const": "true"}
    return {"action": "extend", "nargs": 1}
