"""A result that the user hands back to be drawn or styled, understood from its columns alone.

The table may have been filtered, or saved and read again, so nothing else is known about it. Its
keys are the columns that the rows were grouped by, such as the country. A slice is one combination
of their values, in one time window if the table has windows. A table made with `totals=True` also
has pooled rows, in which a key is null because it was not grouped by.
"""

import re
from collections import Counter
from collections.abc import Sequence, Set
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
from clframe._methods.monitor import statuses
from clframe._methods.weak_slices import findings_table
from clframe._metrics import values
from clframe._metrics.metric import Metric
from clframe._metrics.registry import is_metric, lookup
from clframe._spec.bins import are_bins, distinct_in_order
from clframe._spec.plan import is_text
from clframe._spec.schema import CELLS, MODEL, REPORT, WINDOW, Schema
from clframe._stats.confusion import CONFUSION
from clframe.errors import SchemaError, did_you_mean, listing

POOLED = "(all)"
MISSING = "(missing)"

# An axis or a legend has room for this many characters of one key, and for more with each other.
_MAX_LABEL_LENGTH = 26
_LENGTH_PER_EXTRA_KEY = 12
_PERIOD_AS_TEXT = r"^\d{4}(-\d\d|-?Q\d|-W\d\d)"
# A token is a number, a word, or any other single character.
_TOKEN = re.compile(r"\d+|[^\W\d_]+|.", re.DOTALL)

_SCHEMAS = (
    statuses.SCHEMA,
    estimate.SCHEMA,
    labels_needed.SCHEMA,
    explain_change.SCHEMA,
    calibration.SCHEMA,
    bands.SCHEMA,
    leaderboard.SCHEMA,
    compare.SCHEMA,
    disparity.SCHEMA,
    check.SCHEMA,
    findings_table.SCHEMA,
)


@dataclass(frozen=True, eq=False)
class ResultTable:
    """A table, the method that it came from, and the names of its keys."""

    table: pl.DataFrame
    kind: str | None
    """The name of the method, or None if unknown. Sweeps, rollups and policies are "report"."""
    keys: list[str]

    def __getitem__(self, name: str) -> pl.Series:
        # It is renamed because a Series method would read a name like "^a.*$" as a pattern.
        return self.table.get_column(name).alias("column")

    def has(self, *names: str) -> bool:
        """Return whether the table has all these columns. A key of the same name does not count."""
        return all(name in self.table.columns and name not in self.keys for name in names)

    @cached_property
    def score_sign(self) -> pl.Series:
        """Return -1 for each row in which low scores alert, and 1 for the others."""
        if not self.has("design"):
            return pl.repeat(1.0, len(self.table), eager=True)
        low_scores_alert = self["design"].cast(pl.String).str.contains("lower").fill_null(False)
        return 1.0 - 2.0 * low_scores_alert

    @property
    def is_averaged(self) -> bool:
        """Return whether the rows are averages over classes, which have no count of positives."""
        count = "n_positive" if self.has("n_positive") else "tp"
        return self.has(count) and not self.table.is_empty() and self[count].is_null().all()

    def notes(self) -> pl.Series:
        """Return the column `notes` as strings, or nulls if there is no such column."""
        if self.has("notes"):
            return self["notes"].cast(pl.String)
        return self._nulls(pl.String)

    def _nulls(self, dtype: type[pl.DataType]) -> pl.Series:
        """Return a null for each row."""
        return pl.Series(dtype=dtype).clear(len(self.table))

    @cached_property
    def metrics(self) -> list[str]:
        """Return the names of the metric columns, the user's own too, but not their intervals."""
        not_metrics = (*self.keys, *REPORT.columns)
        numeric = [
            column.name
            for column in self.table
            if column.dtype.is_numeric() and column.name not in not_metrics
        ]
        interval_columns = {f"{name}_{end}" for name in numeric for end in ("low", "high")}
        return [name for name in numeric if name not in interval_columns]

    def default_metric(self) -> str:
        """Return the metric to draw if the user names none: recall, or else the table's first."""
        if "recall" in self.metrics or not self.metrics:
            return "recall"
        return self.metrics[0]

    def filter_metric(self, name: str | None) -> "ResultTable":
        """Return the rows whose column `metric` holds this name, or all rows for None."""
        if name is None:
            return self
        metric_names = self["metric"].cast(pl.String)
        if name not in metric_names.to_list():
            raise SchemaError(
                f"The table has no metric {name!r}. It has: "
                f"{listing(metric_names.unique(maintain_order=True))}."
            )
        return replace(self, table=self.table.filter(metric_names == name))

    def values_with_interval(self, name: str) -> pl.DataFrame:
        """Return a metric or another figure of each row as the floats `value`, `low` and `high`.

        It comes from the column of that name or of an alias. Failing that, it is computed from the
        counts tp, fp, fn and tn. `low` and `high` are null if the table has no interval for it.
        """
        if not isinstance(name, str):
            raise SchemaError(f"metric={name!r} must be one name, such as 'recall'.")
        metric = lookup(name)
        aliases = (metric.name, *metric.aliases) if metric else ()
        column = next((alias for alias in (name, *aliases) if alias in self.metrics), None)

        low = high = self._nulls(pl.Float64)
        if column is not None:
            value = self[column]
            if self.has(f"{column}_low", f"{column}_high"):
                low = self[f"{column}_low"]
                high = self[f"{column}_high"]
        elif metric and self._can_compute_from_counts(metric):
            value = values.evaluate(self.table.select(CELLS), [metric])[0]
        else:
            raise SchemaError(
                f"The table has no metric {name!r}.{did_you_mean(name, self.metrics)} It has: "
                f"{listing(self.metrics, limit=20) or 'none'}. Ask for others with metrics=[...] "
                "when you make the table."
            )
        return pl.DataFrame({"value": value, "low": low, "high": high}).cast(pl.Float64)

    def _can_compute_from_counts(self, metric: Metric) -> bool:
        """Return whether the metric is a function of tp, fp, fn and tn, and the table has those."""
        needs_only_counts = metric.statistic == CONFUSION and not metric.population
        return needs_only_counts and self.has(*CELLS) and not self.is_averaged

    @property
    def ordered_keys(self) -> list[str]:
        """Return the keys whose values have an order, as numbers, times and bins do."""
        return [key for key in self.keys if _is_ordered(self[key])]

    def values_in_order(self, key: str) -> pl.Series:
        """Return the distinct values of a key as text, in their own order."""
        if self[key].dtype == pl.Enum:
            return self[key].drop_nulls().unique().sort().cast(pl.String)
        return distinct_in_order(self[key])

    def key_text(self, key: str) -> pl.Series:
        """Return a key's values as text. A null is "(all)" in a pooled row, else "(missing)"."""
        text = words.key_text(self[key]).fill_null(MISSING)
        if not self.has("grouped_by"):
            return text
        # `grouped_by` lists the keys that a row was grouped by, as in "country, channel".
        grouped_by = ", " + self["grouped_by"].cast(pl.String) + ", "
        is_grouped_by_key = grouped_by.str.contains(f", {key}, ", literal=True)
        pooled = pl.repeat(POOLED, len(text), eager=True)
        return text.zip_with(is_grouped_by_key | self[key].is_not_null(), pooled)

    def slice_names(
        self, *, with_windows: bool = True, max_length: int | None = _MAX_LABEL_LENGTH
    ) -> pl.Series:
        """Return a name for each row, such as "BR, web", that only the rows of its slice share.

        If `with_windows` is false, all windows of a segment get the same name. `max_length` is the
        room for a name with one part, and None leaves the names whole.
        """
        name_parts = [self.key_text(key) for key in self.keys]
        identifying_columns = list(self.keys)
        if self.has("grouped_by"):
            identifying_columns.append("grouped_by")
        if with_windows and self.has("window_start"):
            name_parts.append(self.window_text())
            identifying_columns.append("window_start")
        if not name_parts:
            return pl.repeat(POOLED, len(self.table), eager=True)

        texts = {f"text_{i}": part for i, part in enumerate(name_parts)}
        identifiers = {f"key_{i}": self[name] for i, name in enumerate(identifying_columns)}
        rows = pl.DataFrame(texts | identifiers).with_row_index("row")
        rows = rows.select(
            name=pl.concat_str(pl.col("^text_.*$"), separator=", "),
            first_row_of_slice=pl.col("row").min().over(list(identifiers)),
        )
        if max_length:
            length = max_length + _LENGTH_PER_EXTRA_KEY * (len(name_parts) - 1)
            rows = rows.with_columns(name=_shorten_distinctly(rows["name"], length))

        # Different slices can read alike, and must not be drawn as one line, so they are numbered.
        occurrence = pl.col("first_row_of_slice").rank("dense").over("name")
        numbered_name = pl.format("{} #{}", "name", occurrence)
        unique_name = pl.when(occurrence > 1).then(numbered_name).otherwise("name")
        return rows.select(unique_name).to_series()

    def segment_phrases(self) -> pl.Series:
        """Return each row's segment (its slice without the window) as a phrase for a sentence.

        A single key of text speaks for itself, as in "BR". Otherwise the names of the keys follow,
        as in "3 (tier)". A row that pools all keys is "all rows".
        """
        names = self.slice_names(with_windows=False, max_length=None)
        has_one_text_key = len(self.keys) == 1 and is_text(self[self.keys[0]].dtype)
        if not self.keys or has_one_text_key:
            return names.replace(POOLED, "all rows")
        suffix = f" ({self.slice_title(with_windows=False)})"
        all_pooled = ", ".join([POOLED] * len(self.keys))
        return (names + suffix).replace(all_pooled + suffix, "all rows")

    def slice_title(self, *, with_windows: bool = True) -> str:
        """Return a title for the names of the slices, such as "country, window". It may be ""."""
        parts = list(self.keys)
        if with_windows and self.has("window_start"):
            parts.append("window")
        return words.visible_text(", ".join(parts))

    @property
    def model_names(self) -> pl.Series | None:
        """Return the name of each row's model, or None if the table has no key for models."""
        return self.key_text(MODEL) if MODEL in self.keys else None

    def without_model_key(self) -> "ResultTable":
        """Return the same table with the model no longer a key, so that slice names omit it."""
        return replace(self, keys=[key for key in self.keys if key != MODEL])

    def window_text(self) -> pl.Series:
        """Return each row's window as text: its start, and also its end if windows overlap."""
        text = words.key_text(self["window_start"])
        if self.has_trailing_windows:
            text = text + " until " + words.key_text(self["window_end"])
        return text.fill_null(MISSING)

    @cached_property
    def has_trailing_windows(self) -> bool:
        """Return whether windows overlap, as those that `period=` makes do."""
        if not self.has(*WINDOW):
            return False
        windows = self.table.select(WINDOW).unique().sort("window_start")
        return bool((windows["window_start"] < windows["window_end"].shift()).any())


def _is_ordered(key: pl.Series) -> bool:
    """Return whether a key holds numbers, times, ordered categories, or bins or months as text."""
    if key.dtype.is_numeric() or key.dtype.is_temporal() or key.dtype == pl.Enum:
        return True
    if not is_text(key.dtype) or not key.count():
        return False
    return are_bins(key) or bool(key.cast(pl.String).str.contains(_PERIOD_AS_TEXT).all())


def read_result(table: object) -> ResultTable:
    """Return a polars, lazy or pandas table as a `ResultTable`, with no kind if it is not ours."""
    frame = table_to_polars(table)
    schema = _detect_schema(frame)
    if schema is None:
        return ResultTable(frame, kind=None, keys=[])
    return ResultTable(frame, schema.method, schema.key_names(frame.schema, is_metric))


def read_result_for_plot(table: object, plot: str, *, kind: str, example_call: str) -> ResultTable:
    """Return the table for the function `clframe.plot.<plot>`, and refuse one of another kind."""
    result = read_result(table)
    if result.kind != kind:
        fault = f"has the columns {listing(result.table.columns)}"
        raise wrong_table_error(plot, example_call, fault)
    return result


def wrong_table_error(plot: str, example_call: str, fault: str) -> SchemaError:
    """Return the error for a table that a plot cannot draw, naming a call that gives one it can."""
    return SchemaError(
        f"plot.{plot} draws the table that df.clf.{example_call} gives, and this one {fault}. "
        f"Make that table, and call clframe.plot.{plot} on it."
    )


def _detect_schema(table: pl.DataFrame) -> Schema | None:
    """Return the schema of the method that made this table, or None if none seems to have."""
    names = table.columns
    if "tp" in names:
        return REPORT

    def share_of_columns_present(schema: Schema) -> float:
        return len(set(schema.columns) & set(names)) / len(schema.columns)

    candidates = [schema for schema in _SCHEMAS if set(schema.identifying_columns) <= set(names)]
    if candidates:
        # A key may have the name of another table's column, so the most complete kind is meant.
        return max(candidates, key=share_of_columns_present)
    if "actual" in names and names[-1].startswith("predicted_"):
        return confusion_matrix.SCHEMA
    # A table cut down to keys and metrics is still a report.
    has_metric = any(is_metric(column.name) and column.dtype.is_float() for column in table)
    return REPORT if has_metric or "n" in names else None


def _shorten_distinctly(names: pl.Series, max_length: int) -> pl.Series:
    """Return each name in at most `max_length` characters.

    Names are cut in the middle. Those that this would make alike keep their differences instead.
    """
    distinct = names.unique(maintain_order=True)
    cuts = pl.DataFrame({"name": distinct, "cut": words.shorten(distinct, max_length)})
    short_names = dict(cuts.rows())
    collisions = cuts.filter(pl.col("cut").is_duplicated()).group_by("cut").agg("name")
    for colliding_names in collisions["name"].to_list():
        differences = pl.Series(_keep_differences(colliding_names))
        short_names |= zip(colliding_names, words.shorten(differences, max_length), strict=True)
    return names.replace(short_names)


def _keep_differences(names: Sequence[str]) -> list[str]:
    """Return the names with an ellipsis for each run of tokens that all of them share."""
    token_lists = [_TOKEN.findall(name) for name in names]
    token_counts = [Counter(tokens) for tokens in token_lists]
    shared_tokens = {
        token
        for token, count in token_counts[0].items()
        if all(counts[token] == count for counts in token_counts)
    }
    return [_elide_shared_runs(tokens, shared_tokens) for tokens in token_lists]


def _elide_shared_runs(tokens: Sequence[str], shared_tokens: Set[str]) -> str:
    """Return the tokens joined, with an ellipsis for each run of shared ones after the first."""
    text = tokens[0]
    for is_shared, run in groupby(tokens[1:], key=lambda token: token in shared_tokens):
        run_text = "".join(run)
        text += "…" if is_shared and len(run_text) > 1 else run_text
    return text
