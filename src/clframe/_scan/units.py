"""Merge the prepared rows that share a `unit`, such as a customer, into one case in each slice.

| a case's | is |
| --- | --- |
| label | positive if any row's is, negative if all are, and otherwise missing |
| score, decision, prediction | the most alerting among its deciding rows; null if one has none |
| amount and costs | the sum over its rows |
| weight, cluster and prevalence | that of its rows, or null unless they agree |

The deciding rows are the positive ones, so that an alert on a good payment catches no fraud. All
rows decide in a case without a positive, or if the metrics need no labels.

This happens inside the engine, before it is known which labels occur. So labels and predictions are
still as the user wrote them, and every step is a plain minimum, maximum or sum.
"""

from functools import reduce
from operator import and_
from types import ModuleType
from typing import Literal

import polars as pl

from clframe._spec.label_variants import (
    NUMERIC_LABELS,
    WORDS_FOR_MISSING,
    normalise_label,
    normalise_labels,
    normalise_text,
    spelled_number,
    text_variants,
)
from clframe._spec.plan import NO_LABELS, Field, Labelling, Model, Plan, Slicing, is_text
from clframe._spec.types import AnyExpr, AnyFrame, Label
from clframe._stats.records import indicator, key_columns
from clframe._stats.request import Request

_COLUMNS_THAT_MUST_AGREE = ("weight", "cluster", "prevalence")


def unit_id_names(plan: Plan) -> list[str]:
    """Return our names for the columns that identify a unit."""
    return [f"unit_{i}" for i in range(len(plan.unit))]


def negative_value_names(name: str, column: Field | None) -> list[str]:
    """Return the two columns for the least and the greatest non-positive value of a case's rows.

    `name` is "label" or a model's prediction. A case has only one such value, so without these a
    stray one on another of its rows would escape the checks. Booleans cannot stray, and need none.
    """
    if column is None or column == NO_LABELS or column.dtype == pl.Boolean:
        return []
    model_name, separator, plain_name = name.rpartition("__")
    prefix = model_name + separator
    return [f"{prefix}least_{plain_name}", f"{prefix}most_{plain_name}"]


def merge_into_cases(
    rows: AnyFrame, request: Request, models: dict[str, Model], ns: ModuleType
) -> AnyFrame:
    """Return one row for each unit in each slice, with the columns that a prepared row has.

    The ids are replaced by `unit`, which is 1, or null if an id is missing. With folds,
    `n_folds` counts those of its repeat in which the unit has rows. `models` are given by the
    prefix of their columns, and `ns` is polars or narwhals.
    """
    plan = request.plan
    labelling = plan.labelling
    schema = rows.collect_schema()
    if request.needs_labels:
        is_credited = is_positive_class("label", labelling.actual, labelling, ns)
    else:
        is_credited = ns.lit(False)
    reducer = _CaseReducer(is_credited, ns)

    case_columns = _case_label_columns("label", labelling.actual, labelling, reducer, ns)
    for prefix, model in models.items():
        if model.prediction:
            name = f"{prefix}prediction"
            case_columns |= _case_label_columns(name, model.prediction, labelling, reducer, ns)
    for name in schema:
        value = _case_value(name, schema[name], reducer, ns)
        if value is not None:
            case_columns[name] = value

    id_names = unit_id_names(plan)
    has_ids = [
        ~null_if_missing_word(name, column, (), ns).is_null()
        for name, column in zip(id_names, plan.unit, strict=True)
    ]
    case_columns["unit"] = ns.when(reduce(and_, has_ids)).then(1)

    time_keys = [name for name in ("is_later", "step", "reference") if name in schema]
    rows = rows.with_columns(**reducer.terms)
    return _group_cases(
        rows, plan.slicing, time_keys, id_names, reducer.aggregations, case_columns, ns
    )


def _group_cases(
    rows: AnyFrame,
    slicing: Slicing,
    time_keys: list[str],
    id_names: list[str],
    aggregations: dict[str, AnyExpr],
    case_columns: dict[str, AnyExpr],
    ns: ModuleType,
) -> AnyFrame:
    """Return the cases, by aggregating each unit's rows and computing `case_columns` from that.

    Cases do not add up across slices, as a customer with rows in two countries is one case in the
    total. So each combination of keys that the totals keep is grouped by itself, with the other
    keys null, and the column `grouping` numbers the results.
    """
    keys = key_columns(slicing)
    result_keys = [*keys, *time_keys]
    if slicing.has_records_per_grouping:
        result_keys.append("grouping")

    if slicing.n_fold_keys:
        # The last key is the fold. Once grouped, a unit has one row for each of its folds.
        n_folds = ns.len().over(*keys[:-1], *time_keys, *id_names)
        case_columns = case_columns | {"n_folds": n_folds}

    cases_by_grouping = []
    for grouping, kept_positions in enumerate(slicing.groupings.values()):
        # A condition that never holds makes a null of the key's own type.
        null_keys = {
            key: ns.when(ns.lit(False)).then(ns.col(key))
            for position, key in enumerate(keys)
            if position not in kept_positions
        }
        pooled_rows = rows.with_columns(**null_keys) if null_keys else rows
        cases = pooled_rows.group_by(*keys, *time_keys, *id_names).agg(**aggregations)
        cases = cases.with_columns(grouping=ns.lit(grouping, ns.Int32), **case_columns)
        cases_by_grouping.append(cases.select(*result_keys, *case_columns))
    return ns.concat(cases_by_grouping) if len(cases_by_grouping) > 1 else cases_by_grouping[0]


class _CaseReducer:
    """Collects the aggregations over a case's rows, for one `group_by` to compute together.

    Each method takes an expression over single rows, and returns one over the aggregated cases.
    `terms` are the columns to add before grouping, and `aggregations` reduce them. `is_credited`
    marks the rows that decide for their case, if it has any such row.
    """

    def __init__(self, is_credited: AnyExpr, ns: ModuleType) -> None:
        self._ns = ns
        self.terms: dict[str, AnyExpr] = {}
        self.aggregations: dict[str, AnyExpr] = {}
        self._is_credited = is_credited
        self._has_credited_row = self.any_row(is_credited)

    def over_all_rows(self, how: Literal["min", "max", "sum"], term: AnyExpr) -> AnyExpr:
        """Return the minimum, maximum or sum of a term over all of a case's rows."""
        name = f"over_{len(self.terms)}"
        self.terms[name] = term
        self.aggregations[name] = getattr(self._ns.col(name), how)()
        return self._ns.col(name)

    def any_row(self, condition: AnyExpr) -> AnyExpr:
        """Return whether the condition holds on any row of a case."""
        return self.over_all_rows("max", indicator(condition.fill_null(False), self._ns)) == 1

    def over_deciding_rows(self, how: Literal["min", "max"], term: AnyExpr) -> AnyExpr:
        """Return a term's extreme over the credited rows, or over all rows if a case has none."""
        over_credited = self.over_all_rows(how, self._ns.when(self._is_credited).then(term))
        over_all = self.over_all_rows(how, term)
        return self._ns.when(self._has_credited_row).then(over_credited).otherwise(over_all)

    def null_if_unanswered(self, row_output: AnyExpr, case_output: AnyExpr) -> AnyExpr:
        """Return `case_output`, or null if the model's output is null on one of the deciding rows.

        The row without an answer might have been the most alerting one.
        """
        is_unanswered = indicator(row_output.is_null(), self._ns)
        return self._ns.when(self.over_deciding_rows("max", is_unanswered) == 0).then(case_output)

    def most_alerting(self, row_output: AnyExpr) -> AnyExpr:
        """Return the highest output of the deciding rows, or null if one of them has none."""
        return self.null_if_unanswered(row_output, self.over_deciding_rows("max", row_output))


def _case_label_columns(
    name: str, column: Field, labelling: Labelling, reducer: _CaseReducer, ns: ModuleType
) -> dict[str, AnyExpr]:
    """Return a case's label or prediction under `name`, and its `negative_value_names`.

    The value is that of one of its rows, as the user wrote it, and a positive one if there is any.
    """
    is_boolean = column.dtype == pl.Boolean or column == NO_LABELS
    if is_boolean:
        # Not every engine has a minimum of Booleans.
        value = indicator(ns.col(name), ns)
    else:
        named_classes = (*labelling.positives, *(labelling.declared_classes or ()))
        value = null_if_missing_word(name, column, named_classes, ns)
    is_positive = is_positive_class(name, column, labelling, ns)
    positive_value = ns.when(is_positive).then(value)
    negative_value = ns.when(~is_positive).then(value)

    # The minimum only serves to pick one of the values that are not null.
    if name == "label":
        is_fully_labelled = ~reducer.any_row(value.is_null())
        if_negative = ns.when(is_fully_labelled).then(reducer.over_all_rows("min", negative_value))
        if_positive = reducer.over_all_rows("min", positive_value)
        case_value = ns.coalesce(if_positive, if_negative)
    else:
        if_positive = reducer.over_deciding_rows("min", positive_value)
        if_negative = reducer.over_deciding_rows("min", negative_value)
        case_value = reducer.null_if_unanswered(value, ns.coalesce(if_positive, if_negative))

    if is_boolean:
        return {name: case_value == 1}
    least_name, greatest_name = negative_value_names(name, column)
    return {
        name: case_value,
        least_name: reducer.over_all_rows("min", negative_value),
        greatest_name: reducer.over_all_rows("max", negative_value),
    }


def _case_value(name: str, dtype: object, reducer: _CaseReducer, ns: ModuleType) -> AnyExpr | None:
    """Return a case's value of one prepared column, or None if this function has no rule for it.

    It has none for keys and ids, or for labels and predictions.
    """
    column = ns.col(name)
    if name.endswith(("__score", "__score_bin", "__threshold")):
        return reducer.most_alerting(column)
    if name.endswith("__decision"):
        # A negative decision marks a row without a threshold, which the checks must still find.
        lowest = reducer.over_all_rows("min", column)
        return ns.when(lowest < 0).then(lowest).otherwise(reducer.most_alerting(column))
    if "policy_key" in name:
        return reducer.over_all_rows("max", _orderable(name, dtype, ns))
    if name in _COLUMNS_THAT_MUST_AGREE:
        value = _orderable(name, dtype, ns)
        lowest = reducer.over_all_rows("min", value)
        highest = reducer.over_all_rows("max", value)
        return ns.when((lowest == highest) & ~reducer.any_row(value.is_null())).then(lowest)
    if name == "amount" or name.startswith("cost_"):
        is_complete = ~reducer.any_row(column.is_null())
        return ns.when(is_complete).then(reducer.over_all_rows("sum", column))
    if name == "time":
        return reducer.over_all_rows("max", column)
    if name == "pending":
        # It is too early for a case's label only if it is so for all of its rows.
        return ~reducer.any_row(~column)
    return None


def _orderable(name: str, dtype: object, ns: ModuleType) -> AnyExpr:
    """Return the column in a type of which every engine can take a minimum and a maximum."""
    needs_cast = isinstance(dtype, ns.Categorical | ns.Enum) or dtype == ns.Boolean
    return ns.col(name).cast(ns.String) if needs_cast else ns.col(name)


def null_if_missing_word(
    name: str, column: Field, named_classes: tuple[Label, ...], ns: ModuleType
) -> AnyExpr:
    """Return the column with text such as "" or "N/A" as null, unless it is a named class."""
    if not is_text(column.dtype):
        return ns.col(name)
    text = ns.col(name).cast(ns.String)
    normalised_classes = [normalise_label(label) for label in named_classes]
    missing_words = [word for word in WORDS_FOR_MISSING if word not in normalised_classes]
    return ns.when(~normalise_text(text).is_in(missing_words)).then(text)


def is_positive_class(name: str, column: Field, labelling: Labelling, ns: ModuleType) -> AnyExpr:
    """Return whether each row's label or prediction is the positive class, or null if it is null.

    This must agree with how labels are encoded after the scan, once the values are known. Those
    rules are in `_spec/label_variants.py` and `_spec/labels.py`.
    """
    value = ns.col(name)
    positives = labelling.positives or (1,)
    if column == NO_LABELS or column.dtype == pl.Boolean:
        true_means_alert = name != "label" and not labelling.is_coded_like_labels(column)
        return value if true_means_alert or 1 in positives else ~value

    if not is_text(column.dtype):
        numbers = [float(number) for number in map(spelled_number, positives) if number is not None]
        if not numbers:
            # This is False for every number, and still null for a null.
            return value != value
        return value.cast(ns.Float64).is_in(numbers)

    text = value.cast(ns.String)
    normalised_classes = [normalise_label(label) for label in labelling.declared_classes or ()]
    if len(set(normalised_classes)) < len(normalised_classes):
        # Some classes differ only in case or outer spaces, so the match must be exact.
        return text.is_in([str(label) for label in positives])
    words = [word for word, number in NUMERIC_LABELS.items() if number in positives]
    variants = [variant for label in (*positives, *words) for variant in text_variants(label)]
    return normalise_labels(text, positives).is_in(variants)
