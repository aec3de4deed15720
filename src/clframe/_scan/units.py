"""One case from the prepared rows that share a unit within a slice."""

from functools import reduce
from operator import and_
from types import ModuleType

import polars as pl

from clframe._spec.label_variants import (
    NUMERIC_LABELS,
    WORDS_FOR_MISSING,
    normalise_label,
    normalise_text,
)
from clframe._spec.plan import NO_LABELS, Field, Labelling, Model, is_text
from clframe._spec.types import AnyExpr, AnyFrame, Label
from clframe._stats.records import indicator, key_columns
from clframe._stats.request import Request

_ALIKE = ("weight", "cluster", "prevalence")
"""A case has these only if its rows agree on them."""


def unit_columns(count: int) -> list[str]:
    return [f"unit_{i}" for i in range(count)]


def seen_columns(name: str, column: Field | None) -> list[str]:
    """Those that keep the other labels of a case's rows, so that a stray one is still found."""
    has_values = column is not None and column != NO_LABELS and column.dtype != pl.Boolean
    prefix, plain = (name[: name.index("__") + 2], "prediction") if "__" in name else ("", name)
    return [f"{prefix}{end}_{plain}" for end in ("least", "most")] if has_values else []


def as_cases(
    rows: AnyFrame, request: Request, models: dict[str, Model], ns: ModuleType
) -> AnyFrame:
    plan, col, schema = request.plan, ns.col, rows.collect_schema()
    slicing, labelling, units = plan.slicing, plan.labelling, unit_columns(len(plan.unit))
    named = (*labelling.positives, *(labelling.declared_classes or ()))
    spelt = {"label": labelling.actual}
    spelt |= {f"{p}prediction": m.prediction for p, m in models.items() if m.prediction}
    is_positive = {name: _is_positive(name, each, labelling, ns) for name, each in spelt.items()}
    # Labelled metrics give no credit for an alert on a row that was in order.
    credited = is_positive["label"] if request.needs_labels else ns.lit(False)
    terms: dict[str, tuple[AnyExpr, str]] = {}
    made: dict[str, AnyExpr] = {}

    def over_rows(how: str, term: AnyExpr) -> AnyExpr:
        terms[name := f"over_{len(terms)}"] = term, how
        return col(name)

    def anywhere(holds: AnyExpr) -> AnyExpr:
        return over_rows("max", indicator(holds.fill_null(False), ns)) == 1

    is_credited = anywhere(credited)

    def of_case(how: str, term: AnyExpr) -> AnyExpr:
        own = over_rows(how, ns.when(credited).then(term))
        return ns.when(is_credited).then(own).otherwise(over_rows(how, term))

    def if_answered(output: AnyExpr, found: AnyExpr) -> AnyExpr:
        """The row that lacks an answer might have been the most alerting."""
        return ns.when(of_case("max", indicator(output.is_null(), ns)) == 0).then(found)

    for name, column in spelt.items():
        is_flag = column.dtype == pl.Boolean or column == NO_LABELS
        value = indicator(col(name), ns) if is_flag else _present(name, column, named, ns)
        positive, other = (
            ns.when(holds).then(value) for holds in (is_positive[name], ~is_positive[name])
        )
        if name == "label":
            negative = ns.when(~anywhere(value.is_null())).then(over_rows("min", other))
            found = ns.coalesce(over_rows("min", positive), negative)
        else:
            found = if_answered(value, ns.coalesce(of_case("min", positive), of_case("min", other)))
        made[name] = found == 1 if is_flag else found
        for end, how in zip(seen_columns(name, column), ("min", "max"), strict=False):
            made[end] = over_rows(how, other)
    for name in schema:
        if name.endswith(("__score", "__score_bin", "__threshold")):
            made[name] = if_answered(col(name), of_case("max", col(name)))
        elif name.endswith("__decision"):
            lacks_threshold = (lowest := over_rows("min", col(name))) < 0
            made[name] = (
                ns.when(lacks_threshold)
                .then(lowest)
                .otherwise(if_answered(col(name), of_case("max", col(name))))
            )
        elif "policy_key" in name:
            made[name] = over_rows("max", _comparable(name, schema[name], ns))
        elif name in _ALIKE:
            value = _comparable(name, schema[name], ns)
            least, most = (over_rows(how, value) for how in ("min", "max"))
            made[name] = ns.when((least == most) & ~anywhere(value.is_null())).then(least)
        elif name == "amount" or name.startswith("cost_"):
            made[name] = ns.when(~anywhere(col(name).is_null())).then(over_rows("sum", col(name)))
        elif name == "time":
            made[name] = over_rows("max", col(name))
        elif name == "pending":
            made[name] = ~anywhere(~col(name))
    ids = (_present(name, each, (), ns) for name, each in zip(units, plan.unit, strict=True))
    made["unit"] = ns.when(reduce(and_, (~each.is_null() for each in ids))).then(1)

    rows = rows.with_columns(**{name: term for name, (term, _) in terms.items()})
    aggregates = {name: getattr(col(name), how)() for name, (_, how) in terms.items()}
    keys = key_columns(slicing)
    others = [n for n in ("is_later", "step", "reference") if n in schema]

    def of_grouping(place: int, kept: tuple[int, ...]) -> AnyFrame:
        pooled = {
            k: ns.when(ns.lit(False)).then(col(k)) for i, k in enumerate(keys) if i not in kept
        }
        cases = rows.with_columns(**pooled) if pooled else rows
        cases = cases.group_by(*keys, *others, *units).agg(**aggregates)
        return cases.with_columns(grouping=ns.lit(place, ns.Int32), **made).select(
            *keys, *others, *(["grouping"] if slicing.has_records_per_grouping else []), *made
        )

    each = [of_grouping(*own) for own in enumerate(slicing.groupings.values())]
    return ns.concat(each) if len(each) > 1 else each[0]


def _comparable(name: str, dtype: object, ns: ModuleType) -> AnyExpr:
    is_plain = not (isinstance(dtype, ns.Categorical | ns.Enum) or dtype == ns.Boolean)
    return ns.col(name) if is_plain else ns.col(name).cast(ns.String)


def _present(name: str, column: Field, named: tuple[Label, ...], ns: ModuleType) -> AnyExpr:
    if not is_text(column.dtype):
        return ns.col(name)
    text = ns.col(name).cast(ns.String)
    words = [word for word in WORDS_FOR_MISSING if word not in map(normalise_label, named)]
    return ns.when(~normalise_text(text).is_in(words)).then(text)


def _is_positive(name: str, column: Field, labelling: Labelling, ns: ModuleType) -> AnyExpr:
    """As `spellings` and `labels` will find it, once they have seen the values."""
    value, positives = ns.col(name), labelling.positives or (1,)
    if column == NO_LABELS or column.dtype == pl.Boolean:
        is_alert = name != "label" and not labelling.is_coded_like_labels(column)
        return value if is_alert or 1 in positives else ~value
    if not is_text(column.dtype):
        fitting = [
            int(p) if isinstance(p, bool) else p for p in positives if not isinstance(p, str)
        ]
        return (
            value.cast(ns.Float64).is_in([float(p) for p in fitting]) if fitting else value != value
        )
    text, declared = (
        value.cast(ns.String),
        [normalise_label(each) for each in labelling.declared_classes or ()],
    )
    if len(set(declared)) < len(declared):
        return text.is_in([str(p) for p in positives])
    spellings = [normalise_label(p) for p in positives if isinstance(p, str)]
    return normalise_text(text).is_in(
        spellings + [s for s, n in NUMERIC_LABELS.items() if n in positives]
    )
