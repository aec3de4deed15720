"""The public `to_dict`: a result as flat names and plain floats, for experiment trackers."""

import polars as pl
import polars.selectors as cs

from clframe._display import words
from clframe._display.result import POOLED, ResultTable, read_result
from clframe._spec.bins import BIN_PATTERN
from clframe._spec.types import Table
from clframe.errors import DataError, SchemaError, listing

_TELLING_ROWS_APART = ("actual", "band", "bin_low", "target", "threshold", "bound")
"""The columns that name a row within its slice. Each joins the name only if it is needed."""
_WORD_BY_SIGN = {"<": "under_", ">": "over_", "+": "_plus", "%": "_percent", "(missing)": "missing"}
_NOT_FOR_A_NAME = r"[^\p{L}\p{Nd}_. -]|^\.|\.$"
"""MLflow takes letters, digits and a few signs. A name is a path, so no part may be only dots."""
_MAX_PART_LENGTH = 60


def to_dict(table: Table) -> dict[str, float]:
    """Return the numbers of a result under flat names, as `mlflow.log_metrics` takes them.

    A name is the metric and then each key with its value, as in "recall/country/DE". A pooled key
    is left out, so the total is just "recall". In a table with a row for each metric, the other
    columns follow the metric, as in "recall/difference/country/DE". Characters that a tracker would
    refuse become underscores.

    Parameters
    ----------
    table : frame
        A result of clframe. To log less, select some metrics with the keys and any `grouped_by`.
        Every column in front of the counts is a key, so join your own figures on the right.

    Returns
    -------
    dict
        From name to float. An undefined value is NaN. Statuses and notes are left out.

    Raises
    ------
    SchemaError
        For a table that is not one of clframe's.
    DataError
        If two rows would get the same name.

    Examples
    --------
    >>> df = pl.DataFrame({"y_true": 1, "y_pred": [1, 0, 1], "country": ["DE", "DE", "US"]})
    >>> to_dict(df.clf.report("country").select("country", "recall"))
    {'recall/country/DE': 0.5, 'recall/country/US': 1.0}
    """
    result = read_result(table)
    if result.kind is None:
        raise SchemaError(
            "to_dict takes a result of clframe, and this table has "
            f"{listing(result.table.columns)}."
        )
    no_metric = pl.Series(dtype=pl.String).clear(len(result.table))
    metric = _as_name(result["metric"]) if result.has("metric") else no_metric
    paths = pl.DataFrame([metric.alias("(metric)"), *_key_paths(result)])
    naming_columns = []
    for name in _TELLING_ROWS_APART:
        longer_paths = paths.with_columns(_path(name, result[name])) if result.has(name) else paths
        if longer_paths.n_unique() > paths.n_unique():
            paths = longer_paths
            naming_columns.append(name)
    _refuse_repeated_names(paths)

    numeric = result.table.select(cs.numeric()).columns
    figures = [name for name in numeric if result.has(name) and name not in naming_columns]
    flat: dict[str, float] = {}
    for name in figures:
        is_the_metric = name == "value" and result.has("metric")
        column = pl.lit(None if is_the_metric else _as_name(pl.Series([name])).item(), pl.String)
        parts = ["(metric)", column, *paths.columns[1:]]
        names = paths.select(pl.concat_str(parts, separator="/", ignore_nulls=True)).to_series()
        values = result[name].cast(pl.Float64).fill_null(float("nan"))
        flat |= zip(names, values, strict=True)
    return flat


def _key_paths(result: ResultTable) -> list[pl.Series]:
    """Return a part of the name for each key and for the window, or null where it is pooled."""
    paths = []
    # A weak slice is named by the one column that describes it.
    keys = result.keys
    if result.kind == "weak_slices":
        keys = [key for key in keys if key in ("slice", "model_column", "class_label")]
    for key in keys:
        is_pooled = (result.key_text(key) == POOLED) & result[key].is_null()
        paths.append(_path(key, result[key]).set(is_pooled, None))
    if result.has("window_start"):
        paths.append(_path("window_start", result["window_start"]))
    return paths


def _path(name: str, values: pl.Series) -> pl.Series:
    """Return the column's name and each of its values, as in "country/DE"."""
    prefix = _as_name(pl.Series([name])).item()
    return (f"{prefix}/" + _as_name(values)).alias(f"path of {name}")


def _as_name(values: pl.Series) -> pl.Series:
    """Return the values as parts of a name. Those that would become alike get a number each."""
    text = words.key_text(values).fill_null("(missing)")
    name = text.str.replace(BIN_PATTERN, "${1} to ${2}").str.replace_many(_WORD_BY_SIGN)
    name = name.str.head(_MAX_PART_LENGTH).str.replace_all(_NOT_FOR_A_NAME, "_")
    # A value that needed no change keeps its name.
    both = pl.DataFrame({"value": values, "text": text, "name": name})
    order = pl.struct(is_changed=pl.col("text") != pl.col("name"), value="value")
    number = order.rank("dense").over("name")
    numbered = pl.when(number > 1).then(pl.format("{}_{}", "name", number)).otherwise("name")
    return both.select(numbered).to_series()


def _refuse_repeated_names(paths: pl.DataFrame) -> None:
    if paths.is_duplicated().any():
        raise DataError(
            "Two rows of this table would get the same name. Keep the columns that tell its rows "
            "apart, such as the keys, grouped_by and window_start."
        )
