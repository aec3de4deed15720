"""Matching what was typed with a method's parameters, and saying what was meant if that fails."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

from clframe._metrics.registry import is_metric
from clframe._spec import options
from clframe._spec.roles import Roles
from clframe.errors import SchemaError, closest_match, code, listing

Arguments: TypeAlias = dict[str, Any]
"""The arguments of one call, all by name."""

_SYNONYMS = {
    "sample_weight": ("weight", "weights", "sample_weights"),
    "by": ("group_by", "groupby", "group", "groups", "segment", "level", "sensitive_features"),
    "y_score": ("score", "scores", "proba", "prob", "y_prob", "y_proba"),
    "y_true": ("label", "target", "truth", "actual", "y"),
    "y_pred": ("pred", "prediction", "predicted"),
    "time": ("date", "timestamp", "on", "index_column"),
    "every": ("freq", "rule", "window"),
    "threshold": ("cutoff",),
    "totals": ("margins", "overall", "include_overall"),
    "metrics": ("scoring",),
    "maximize": ("metric", "objective", "optimize", "criterion"),
    "pos_label": ("positive", "positive_class"),
    "seed": ("random_state",),
    # These are what our own other methods call the most similar argument.
    "confidence": ("ci",),
    "ci": ("confidence", "confidence_level", "conf_int"),
    "against": ("reference",),
    "bands": ("bins", "n_bins"),
    "thresholds": ("bins",),
}
"""For each of our arguments, what other libraries call it."""

_EXPLANATIONS = {
    "dropna": "Rows with a missing key always form a slice. Drop it from the result if you wish.",
    "observed": "Only the combinations of keys that occur are slices, so leave it out.",
    "as_index": "The keys come back as columns. Leave it out, and call set_index on the result.",
    "sort": "The slices come sorted by their keys. Leave it out, and sort the result.",
    "digits": "The result is a frame. Leave it out, and round that, or print it with clframe.show.",
    "output_dict": "Leave it out, and pass the result to clframe.to_dict.",
}
"""What to say about a keyword of pandas or scikit-learn that has no counterpart here."""

_EXAMPLES = {
    "challenger": "'new_score'",
    "columns": "['country', 'age']",
    "groups": "'sex'",
    "n": "1000",
    "path": "'review.html'",
    "reference": "(None, '2026-03-01')",
    "within": "0.05",
}
"""A value for each argument that has no default."""

_METHOD_SYNONYMS = {
    "report": ("classification_report", "metrics", "evaluate", "describe", "summary", "agg"),
    "sweep": ("roc_curve", "precision_recall_curve", "pr_curve", "thresholds"),
    "pick_threshold": ("best_threshold", "optimal_threshold", "tune_threshold"),
    "calibration": ("calibration_curve",),
    "decide": ("predict", "apply_threshold"),
}


@dataclass(frozen=True)
class Signature:
    """The parameters of one public method."""

    name: str
    positional: tuple[str, ...]
    required: tuple[str, ...]
    keywords: tuple[str, ...]
    """Every name that it takes, its roles included."""

    @classmethod
    def from_method(cls, method: Callable[..., object]) -> Self:
        """Return the signature of a function whose parameters are self, others and `**roles`."""
        _, *parameters, _ = inspect.signature(method).parameters.values()
        return cls(
            method.__name__,
            tuple(p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD),
            tuple(p.name for p in parameters if p.default is p.empty),
            (*(p.name for p in parameters), *Roles.__annotations__),
        )

    def name_arguments(self, args: Sequence[object], kwargs: Mapping[str, object]) -> Arguments:
        """Return all arguments of a call by name, and refuse any that the method does not take."""
        if len(args) > len(self.positional):
            raise self._positional_error(args[len(self.positional)], kwargs)
        arguments = dict(zip(self.positional, args, strict=False))
        for name in arguments.keys() & kwargs.keys():
            raise SchemaError(f"{self.name} got {name}= by position and by name. Pass it once.")
        refuse_unknown(kwargs, self.keywords, f"df.clf.{self.name}")
        return arguments | dict(kwargs)

    def require_all(self, arguments: Arguments) -> None:
        """Refuse a call that lacks an argument without a default."""
        for name in self.required:
            if name not in arguments:
                raise SchemaError(
                    f"{self.name} needs {name}=, as in df.clf.{self.name}({_EXAMPLES[name]})."
                )

    def _positional_error(self, value: object, kwargs: Collection[str]) -> SchemaError:
        """Return the error for one positional argument too many, with its likeliest keyword."""
        if options.is_number(value):
            candidates = ["threshold", "ci"]
        elif isinstance(value, Mapping):
            candidates = ["at_least", "threshold"]
        elif _names_metrics(value):
            candidates = ["maximize", "metrics", "metric"]
        elif "challenger" in self.positional:
            return SchemaError(
                "compare takes only the challenger by position. The champion is the evaluation's "
                "own model, as in df.clf(y_score='old').compare('new', by='country')."
            )
        elif "by" in self.positional:
            # As in scikit-learn's order of label and score, or as a second key.
            return SchemaError(
                f"{self.name} takes only by= by position. For several keys, list them: "
                "report(['country', 'channel']). The label and the score go before the method: "
                "df.clf('label', 'score').report(). Name any other argument, as in every='1w'."
            )
        else:
            candidates = ["by"]
        free = [name for name in candidates if name in self.keywords and name not in kwargs]
        taken = f"only {self.positional[0]}=" if self.positional else "nothing"
        shown = repr(value) if isinstance(value, str | float | int | list | dict) else "..."
        example = f", as in {free[0]}={shown}" if free else f". See help(df.clf.{self.name})"
        return SchemaError(f"{self.name} takes {taken} by position. Name the argument{example}.")


def _names_metrics(value: object) -> bool:
    """Return whether the value is the name of a metric, or a list of such names."""
    names = value if isinstance(value, list) else [value]
    return all(isinstance(name, str) and is_metric(name) for name in names)


def refuse_unknown(keywords: Mapping[str, object], known: Collection[str], callee: str) -> None:
    """Refuse a keyword that is not among the known ones, and say what may be meant."""
    for name, value in keywords.items():
        if name not in known:
            advice = _advise_on_keyword(name, value, known) or f"See help({callee})."
            raise SchemaError(f"{name}= is neither an argument of {callee} nor a role. {advice}")


def _advise_on_keyword(name: str, value: object, known: Collection[str]) -> str | None:
    """Return advice on what to pass in place of an unknown keyword, or None if there is none."""
    if name in _EXPLANATIONS:
        return _EXPLANATIONS[name]
    keyword_by_synonym = {
        synonym: keyword for keyword in known for synonym in _SYNONYMS.get(keyword, ())
    }
    keyword_by_synonym |= {keyword: keyword for keyword in known}
    closest = closest_match(name, keyword_by_synonym, min_similarity=0.7)
    if closest is None:
        return _advise_on_other_method(name, known)
    keyword = keyword_by_synonym[str(closest)]
    suggestion = f"Did you mean {keyword!r}?"
    if name == "thresholds":
        return f"{suggestion} For several, call df.clf.sweep([0.1, 0.2])."
    # A plural, such as `thresholds` for `threshold`, may not take the same value.
    if isinstance(value, str | float | int) and keyword != f"{name}s":
        suggestion += f" In its place, pass `{keyword}={value!r}`."
    return suggestion


def _advise_on_other_method(name: str, known: Collection[str]) -> str | None:
    """Return advice on a keyword that belongs elsewhere, or None if it is not known to."""
    if name in ("bins", "q", "n_bins"):
        bins = code(polars="pl.col('amount') // 100", pandas="pd.qcut(df['amount'], 4)")
        return (
            f"For bins of a column, pass by={bins}. For bins of the score, call df.clf.bands(10)."
        )
    if name in ("by", "every", "metrics", "average", "ci", "totals") and "classes" not in known:
        return f"Pass it to the method, as in df.clf(...).report({name}=...)."
    if name == "at" and "at_most" in known:
        return "Pass it as a requirement, as in at_most={'fpr': 0.01} or at_least={'recall': 0.9}."
    if name.startswith(("min_", "max_", "target_")) and is_metric(name.partition("_")[2]):
        argument = "at_most" if name.startswith("max_") else "at_least"
        metric = name.partition("_")[2]
        return f"pick_threshold and check take a requirement: {argument}={{{metric!r}: 0.8}}."
    return None


def unknown_method_error(name: str, methods: Sequence[str]) -> AttributeError:
    """Return the error for an attribute that an evaluation lacks, with the call that is meant."""
    method_by_synonym = {
        synonym: method
        for method in methods
        for synonym in (method, *_METHOD_SYNONYMS.get(method, ()))
    }
    closest = closest_match(name, method_by_synonym, min_similarity=0.7)
    metric = name.removesuffix("_score")
    if is_metric(metric):
        advice = f"Call df.clf.report(metrics={metric!r})."
    elif name.startswith("plot"):
        advice = "Charts take a result, as in clframe.plot.roc(df.clf.sweep())."
    elif name in ("show", "style", "to_dict"):
        advice = f"Call clframe.{name}(table) on a result."
    elif closest:
        advice = f"Did you mean df.clf.{method_by_synonym[str(closest)]}()?"
    else:
        advice = f"It has: {listing(methods, limit=30)}."
    return AttributeError(f"df.clf has no method {name!r}. {advice}")
