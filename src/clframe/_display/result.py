"""A table handed back by the user, understood from its columns alone."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import polars as pl

from clframe._backends.frames import table_to_polars
from clframe._display import words
from clframe._methods import bands, calibration, check, confusion_matrix, disparity
from clframe._methods.audit import labels_needed
from clframe._methods.compare import compare, leaderboard
from clframe._methods.estimate import estimate
from clframe._methods.explain_change import explain_change
from clframe._methods.monitor import monitor
from clframe._methods.weak_slices import slice_search
from clframe._metrics import values
from clframe._metrics.registry import is_metric, lookup
from clframe._spec.plan import is_text
from clframe._spec.schema import CELLS, MODEL, REPORT, WINDOW, Schema
from clframe._stats.confusion import CONFUSION
from clframe.errors import SchemaError, did_you_mean, listing

LONGEST_LABEL = 26
"""What an axis or a legend has room for, given one key."""
POOLED, MISSING = "(all)", "(missing)"


@dataclass(frozen=True, eq=False)
class ResultTable:
    table: pl.DataFrame
    kind: str | None
    """The method that gives such a table. Sweeps, rollups and policies count as "report"."""
    keys: list[str]

    def __getitem__(self, name: str) -> pl.Series:
        # Renamed, because a Series method would read a name like "^a.*$" as a pattern.
        return self.table.get_column(name).alias("column")

    def has(self, *names: str) -> bool:
        return all(name in self.table.columns and name not in self.keys for name in names)

    @cached_property
    def sign(self) -> pl.Series:
        """For each row: -1 if low scores alert, and else 1."""
        if not self.has("design"):
            return pl.repeat(1.0, len(self.table), eager=True)
        return 1.0 - 2.0 * self["design"].cast(pl.String).str.contains("lower").fill_null(False)

    @cached_property
    def metrics(self) -> list[str]:
        """The metric columns, the user's own included, without their limits."""
        others = (*self.keys, *REPORT.columns)
        numbers = [c.name for c in self.table if c.dtype.is_numeric() and c.name not in others]
        limits = {f"{name}_{end}" for name in numbers for end in ("low", "high")}
        return [name for name in numbers if name not in limits]

    def of_metric(self, name: str | None) -> "ResultTable":
        """In a table with a row for each metric: those of one, or all."""
        if name is None:
            return self
        known = self["metric"].cast(pl.String)
        if name not in known.to_list():
            raise SchemaError(
                f"The table has no metric {name!r}. It has: "
                f"{listing(known.unique(maintain_order=True))}."
            )
        return replace(self, table=self.table.filter(known == name))

    def default_metric(self) -> str:
        return "recall" if "recall" in self.metrics or not self.metrics else self.metrics[0]

    def measure(self, name: str) -> pl.DataFrame:
        """A metric as `value`, `low` and `high`: from its column, or else from the counts."""
        if not isinstance(name, str):
            raise SchemaError(f"metric={name!r} must be one name, such as 'recall'.")
        metric = lookup(name)
        aliases = (metric.name, *metric.aliases) if metric else ()
        column = next((each for each in (name, *aliases) if each in self.metrics), None)
        nothing = pl.Series(dtype=pl.Float64).clear(len(self.table))
        if column is not None:
            limits = [f"{column}_low", f"{column}_high"]
            parts = [self[column], *(self[c] if self.has(*limits) else nothing for c in limits)]
        elif (
            metric
            and metric.statistic == CONFUSION
            and not metric.population
            and self.has(*CELLS)
            and not self.is_averaged
        ):
            parts = [values.evaluate(self.table.select(CELLS), [metric])[0], nothing, nothing]
        else:
            raise SchemaError(
                f"The table has no metric {name!r}.{did_you_mean(name, self.metrics)} It has: "
                f"{listing(self.metrics, limit=20) or 'none'}. Ask for others with metrics=[...] "
                "when you make the table."
            )
        measured = pl.DataFrame(dict(zip(("value", "low", "high"), parts, strict=True)))
        return measured.cast(pl.Float64)

    def key_text(self, key: str) -> pl.Series:
        """A key's values for a reader, telling a pooled row from one whose key is missing."""
        text = words.key_text(self[key]).fill_null(MISSING)
        if not self.has("grouped_by"):
            return text
        in_force = ", " + self["grouped_by"].cast(pl.String) + ", "
        pooled = pl.repeat(POOLED, len(text), eager=True)
        return text.zip_with(
            in_force.str.contains(f", {key}, ", literal=True) | self[key].is_not_null(), pooled
        )

    def segments(
        self, *, with_windows: bool = True, longest: int | None = LONGEST_LABEL
    ) -> pl.Series:
        """For each row, a name that only the rows of its slice share."""
        parts = [self.key_text(key) for key in self.keys]
        identity = [*self.keys, *(["grouped_by"] if self.has("grouped_by") else [])]
        if with_windows and self.has("window_start"):
            parts.append(self.window_text())
            identity.append("window_start")
        if not parts:
            return pl.repeat(POOLED, len(self.table), eager=True)
        frame = pl.DataFrame(
            {f"text_{i}": part for i, part in enumerate(parts)}
            | {f"key_{i}": self[name] for i, name in enumerate(identity)}
        )
        name = pl.concat_str(pl.col("^text_.*$"), separator=", ")
        first_row = pl.col("row").min().over(f"key_{i}" for i in range(len(identity)))
        named = frame.with_row_index("row").select(name=name, first_row=first_row)
        if longest:
            most = longest + 12 * (len(parts) - 1)
            named = named.with_columns(name=told_apart(named["name"], most))
        # Different keys can read alike, and must not be drawn as one line.
        nth = pl.col("first_row").rank("dense").over("name")
        return named.select(
            pl.when(nth > 1).then(pl.format("{} #{}", "name", nth)).otherwise("name")
        ).to_series()

    def in_a_sentence(self) -> pl.Series:
        """Each row's segment, with the keys' names unless one of text speaks for itself."""
        names = self.segments(with_windows=False, longest=None)
        if not self.keys or (len(self.keys) == 1 and is_text(self[self.keys[0]].dtype)):
            return names.replace(POOLED, "all rows")
        title = f" ({self.segment_title(with_windows=False)})"
        return (names + title).replace(", ".join([POOLED] * len(self.keys)) + title, "all rows")

    @property
    def models(self) -> pl.Series | None:
        return self.key_text(MODEL) if MODEL in self.keys else None

    def without_models(self) -> "ResultTable":
        return replace(self, keys=[key for key in self.keys if key != MODEL])

    def segment_title(self, *, with_windows: bool = True) -> str:
        window = ["window"] if with_windows and self.has("window_start") else []
        return words.visible_text(", ".join([*self.keys, *window]))

    def window_text(self) -> pl.Series:
        start = words.key_text(self["window_start"])
        if self.has_trailing_windows:
            start = start + " until " + words.key_text(self["window_end"])
        return start.fill_null(MISSING)

    @cached_property
    def has_trailing_windows(self) -> bool:
        if not self.has(*WINDOW):
            return False
        windows = self.table.select(WINDOW).unique().sort("window_start")
        return bool((windows["window_start"] < windows["window_end"].shift()).any())

    def notes(self) -> pl.Series:
        none = pl.Series(dtype=pl.String).clear(len(self.table))
        return self["notes"].cast(pl.String) if self.has("notes") else none

    @property
    def is_averaged(self) -> bool:
        telling = "n_positive" if self.has("n_positive") else "tp"
        return self.has(telling) and not self.table.is_empty() and self[telling].is_null().all()


def read_result(table: object) -> ResultTable:
    frame = table_to_polars(table)
    if (schema := schema_of(frame)) is None:
        return ResultTable(frame, None, [])
    return ResultTable(frame, schema.method, schema.key_names(frame.schema, is_metric))


def read_kind(table: object, plot: str, kind: str, call: str) -> ResultTable:
    result = read_result(table)
    if result.kind != kind:
        raise wrong_table(plot, call, f"has the columns {listing(result.table.columns)}")
    return result


def wrong_table(plot: str, call: str, fault: str) -> SchemaError:
    return SchemaError(
        f"plot.{plot} draws the table that df.clf.{call} gives, and this one {fault}. "
        f"Call clframe.plot.{plot} on that."
    )


_TOKENS = re.compile(r"\d+|[^\W\d_]+|.", re.DOTALL)


def told_apart(names: pl.Series, most: int) -> pl.Series:
    """Each name in `most` characters. Those that a cut would make alike keep where they differ."""
    distinct = names.unique(maintain_order=True)
    cuts = pl.DataFrame({"name": distinct, "cut": words.shorten(distinct, most)})
    alike = cuts.filter(pl.col("cut").is_duplicated()).group_by("cut").agg("name")["name"]
    labels = dict(cuts.rows())
    for group in alike.to_list():
        labels |= zip(group, words.shorten(pl.Series(_differences(group)), most), strict=True)
    return names.replace(labels)


def _differences(names: Sequence[str]) -> list[str]:
    """With an ellipsis for each run of words that all share, but the first word."""
    split = [_TOKENS.findall(name) for name in names]
    counts = [Counter(tokens) for tokens in split]
    shared = {token for token, n in counts[0].items() if all(own[token] == n for own in counts)}

    def kept(first: str, *others: str) -> str:
        runs = (
            (is_shared, "".join(run)) for is_shared, run in groupby(others, shared.__contains__)
        )
        return first + "".join(
            "…" if is_shared and len(run) > 1 else run for is_shared, run in runs
        )

    return [kept(*tokens) for tokens in split]


_SCHEMAS = (
    monitor.SCHEMA,
    estimate.SCHEMA,
    labels_needed.SCHEMA,
    explain_change.SCHEMA,
    calibration.SCHEMA,
    bands.SCHEMA,
    leaderboard.SCHEMA,
    compare.SCHEMA,
    disparity.SCHEMA,
    check.SCHEMA,
    slice_search.SCHEMA,
)


def schema_of(table: pl.DataFrame) -> Schema | None:
    names = table.columns
    if "tp" in names:
        return REPORT
    # A key may have the name of another table's column, so the most complete kind is meant.
    if possible := [schema for schema in _SCHEMAS if set(schema.identifying_columns) <= set(names)]:
        return max(possible, key=lambda each: len({*each.columns} & {*names}) / len(each.columns))
    if "actual" in names and names[-1].startswith("predicted_"):
        return confusion_matrix.SCHEMA
    # A table cut down to keys and metrics is still a report.
    has_metric = any(is_metric(column.name) and column.dtype.is_float() for column in table)
    return REPORT if has_metric or "n" in names else None
