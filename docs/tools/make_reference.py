"""`python docs/tools/make_reference.py` writes its page from the table of capabilities."""

import inspect
from pathlib import Path

import clframe
from clframe._call.capabilities import METHODS

PAGE = Path(__file__).parents[1] / "reference" / "what-works-with-what.md"
ARGUMENTS = {"segments": "by", "windows": "every", "totals": "totals"}
ARGUMENTS |= {"policies": "threshold", "at": "at", "classes": "average"}
TEXT = """# What works with what

The first table says which features each method supports. A pair that is marked "no" is refused when
you call the method, with the reason. Every method takes weights and clusters. The table holds for
polars and pandas, and for [Spark, DuckDB and Ibis](engines.md), which refuse only `audit_sample`.

{features}

- *segments*, *windows* and *totals* are the arguments `by`, `every` and `totals`.
- *policies* is a table as `threshold`, and *at* is an operating point.
- *classes* is `average="per_class"`, and *averages* is `"macro"`, `"weighted"` or `"micro"`.
- *models* is a list of models. `compare` takes one champion and a list of challengers.
- *repeats* is repeated cross-validation. A method without it takes one column as `fold`, and pools
  the rows of all folds.
- *saved* is a [saved table](saved-tables.md) in place of the rows. `rollup` uses the weights,
  clusters, models and classes that the table was saved with.
- *units* is the role `unit`. `decide` refuses it only together with `at`.

## Metrics

A method that is not listed here takes any metric, or none. `compare` does not take `coverage`,
because it uses only the rows that both models answered. Where the defaults are marked as optional,
one is left out if the frame cannot give it. With an average, one is also left out if it is neither
better high nor better low.

{metrics}

## What averages and saved tables refuse

- An average has no intervals or tests in a sweep, and a sweep of an average needs a grid in place
  of `thresholds="all"`.
- An average never has intervals for metrics of money, `baseline_accuracy` or `roc_auc_ovo`. Among
  the label-free metrics, it has them only for `coverage`.
- A saved report gives the metrics that come from counts and sums. A saved sweep gives ranking
  metrics too. Both have intervals only for plain counts, and without an average.
- A saved table gives `coverage` only if it has `total_scored`, and the rows had no weights.
- A table that was saved with `unscored="wrong"` cannot pick a threshold. Nor can it give `mcc` or
  `kappa` for all classes together.
- For weighted rows, `labels_needed` takes only count metrics at a threshold, without an average or
  clusters.
- With `fold`, a sweep needs a grid, and `pick_threshold` takes no limit on a count. With repeats,
  it takes no `confidence` either. No method takes a saved table of means over folds.
- `assume_prevalence` cannot reweight a label-free metric, even one in `at`.
- With windows, `monitor` and `estimate` take a share of the rows in `at`, and not a number of
  alerts.
"""


def features(method):
    arguments = inspect.signature(getattr(clframe.Evaluation, method.name)).parameters
    by_argument = {feature: argument in arguments for feature, argument in ARGUMENTS.items()}
    return by_argument | {
        "averages": method.takes_averages,
        "models": method.name == "compare" or not method.fix_for_many_models,
        "repeats": method.takes_folds or method.ignores_folds,
        "saved": method.takes_saved,
        "units": method.name == "decide" or not method.why_no_units,
    }


def table(rows):
    header = list(rows[0])
    lines = [header, ["---"] * len(header), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def default_metrics(method):
    names = ", ".join(f"`{metric}`" for metric in method.default_metrics)
    if method.defaults_are_optional:
        return names + " (optional)"
    return names


def text():
    works = [
        {"method": f"`{name}`"} | {f: "yes" if has else "no" for f, has in features(method).items()}
        for name, method in METHODS.items()
    ]
    metrics = [
        {
            "method": f"`{name}`",
            "takes": method.metric_requirement.description if method.metric_requirement else "any",
            "by default": default_metrics(method),
        }
        for name, method in METHODS.items()
        if method.metric_requirement or 0 < len(method.default_metrics) < 10
    ]
    return TEXT.format(features=table(works), metrics=table(metrics))


if __name__ == "__main__":
    PAGE.write_text(text(), "utf-8")
