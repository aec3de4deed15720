"""Which columns of a file a call needs, and what kind of thing each holds."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

import polars as pl

from clframe._backends.frames import is_frame, open_backend
from clframe._call.capabilities import METHODS
from clframe._metrics.registry import is_metric
from clframe._spec.schema import AUDIT_WEIGHT, CELLS, ROW_COUNTS


class Kind(IntEnum):
    """What a column holds. One that has several roles is read as the last of their kinds here."""

    UNREAD = 0
    PASSED_THROUGH = 1
    """It has no role, and comes back in the result as it was written."""
    TEXT = 2
    """It is to take the type that another frame has for it."""
    KEY = 3
    MEASUREMENT = 4
    """It is a number if it looks like one, as a column that `weak_slices` searches."""
    LABEL = 5
    NUMBER = 6


_KINDS_OF_ARGUMENTS = {
    "y_true": Kind.LABEL,
    "y_pred": Kind.LABEL,
    "y_score": Kind.NUMBER,
    "challenger": Kind.NUMBER,
    "sample_weight": Kind.NUMBER,
    "amount": Kind.NUMBER,
    "costs": Kind.NUMBER,
    "assume_prevalence": Kind.NUMBER,
    "threshold": Kind.NUMBER,
    "challenger_threshold": Kind.NUMBER,
    "columns": Kind.MEASUREMENT,
    "search": Kind.MEASUREMENT,
    "by": Kind.KEY,
    "groups": Kind.KEY,
    "cluster": Kind.KEY,
    "unit": Kind.KEY,
    "fold": Kind.KEY,
    "time": Kind.KEY,
    "reference": Kind.KEY,
    "on": Kind.KEY,
}
_DEFAULT_COLUMNS = {
    "y_true": Kind.LABEL,
    "y_score": Kind.NUMBER,
    "y_pred": Kind.LABEL,
    AUDIT_WEIGHT: Kind.NUMBER,
}
POLICY_ARGUMENTS = ("threshold", "challenger_threshold")


@dataclass(frozen=True)
class WantedColumns:
    """The columns to read from a file, whether or not it has them."""

    named: Mapping[str, Kind]
    others: Kind = Kind.UNREAD

    def __or__(self, other: "WantedColumns") -> "WantedColumns":
        named = dict(self.named)
        for name, kind in other.named.items():
            named[name] = max(kind, named.get(name, kind))
        return WantedColumns(named, max(self.others, other.others))

    def count_in(self, cells: Sequence[str]) -> int:
        """Return how many of the named columns these cells name, whatever their case."""
        return len({normalise_name(name) for name in self.named} & {*map(normalise_name, cells)})

    def match_names(self, header: Sequence[str]) -> list[str]:
        """Return the header trimmed, and with each named column written as the call writes it."""
        as_named = {normalise_name(name): name for name in reversed(list(self.named))}
        occurrences = Counter(map(normalise_name, header))
        names = []
        for name in header:
            # Two columns whose names differ only in case keep those names.
            if occurrences[normalise_name(name)] == 1 and name not in self.named:
                name = as_named.get(normalise_name(name), name.strip())
            names.append(name)
        return names

    def kinds(self, names: Sequence[str]) -> dict[str, Kind]:
        """Return the kind of each column of a file that has these columns."""
        if is_saved_table(names) and self.others < Kind.TEXT:
            return {name: _kind_in_saved_table(name, self.named.get(name)) for name in names}
        return {name: max(self.others, self.named.get(name, self.others)) for name in names}


POLICY_COLUMNS = WantedColumns({"threshold": Kind.NUMBER}, others=Kind.TEXT)


def normalise_name(name: str) -> str:
    """Return a column's name without what people vary in typing it."""
    return unicodedata.normalize("NFC", name).strip("\ufeff").strip().casefold()


def is_saved_table(names: Sequence[str]) -> bool:
    """Return whether these are the columns of a report, a sweep or a policy that clframe wrote."""
    return set(CELLS) <= set(names) and not {"y_score", "y_pred"} & set(names)


def _kind_in_saved_table(name: str, named_as: Kind | None) -> Kind:
    """Return the kind of a column of a saved table, which is read whole and with its keys exact."""
    metric = name.removesuffix("_low").removesuffix("_high")
    if name in (*CELLS, *ROW_COUNTS, "threshold", "target") or is_metric(metric):
        return Kind.NUMBER
    return Kind.PASSED_THROUGH if named_as in (None, Kind.KEY) else named_as


def columns_for_call(method: str, arguments: Mapping[str, object]) -> WantedColumns:
    """Return the columns that a call of this method needs. `arguments` include its roles."""
    others = Kind.PASSED_THROUGH if METHODS[method].gives_rows else Kind.UNREAD
    kinds = dict(_KINDS_OF_ARGUMENTS)
    has_threshold = any(arguments.get(name) is not None for name in (*POLICY_ARGUMENTS, "at"))
    if arguments.get("y_score") is None and not has_threshold:
        # The champion may then be a prediction, and so the challenger. Text that the method turns
        # out to need as a score is still read as numbers there.
        kinds["challenger"] = Kind.LABEL

    wanted = WantedColumns({}, others)
    for argument, kind in kinds.items():
        value = arguments.get(argument)
        if argument in POLICY_ARGUMENTS and is_frame(value):
            wanted |= policy_keys(open_backend(value).names)
        elif not is_frame(value):
            for columns in _columns_in(value, kind):
                wanted |= columns
    return wanted | WantedColumns(_DEFAULT_COLUMNS)


def policy_keys(policy_columns: Sequence[object]) -> WantedColumns:
    """Return the columns that a policy goes by, which are those in front of its threshold."""
    names = [str(name) for name in policy_columns]
    keys = names[: names.index("threshold")] if "threshold" in names else []
    return WantedColumns(dict.fromkeys(keys, Kind.KEY))


def _columns_in(value: object, kind: Kind) -> Iterator[WantedColumns]:
    """Yield the columns that one argument names, alone, in a list or dict, or in an expression."""
    if isinstance(value, str):
        yield WantedColumns({value: kind})
    elif isinstance(value, pl.Expr):
        # What an expression does with its columns is not known, so their looks must decide.
        others = Kind.MEASUREMENT if value.meta.has_multiple_outputs() else Kind.UNREAD
        yield WantedColumns(dict.fromkeys(value.meta.root_names(), Kind.MEASUREMENT), others)
    elif isinstance(value, Mapping | list | tuple):
        for entry in value.values() if isinstance(value, Mapping) else value:
            yield from _columns_in(entry, kind)
