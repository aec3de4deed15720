"""`python docs/tools/make_reference.py` writes its page from the table of capabilities."""

import inspect
from pathlib import Path

import clframe
from clframe._call.capabilities import METHODS

PAGE = Path(__file__).parents[1] / "reference" / "what-works-with-what.md"
ARGUMENTS = {"segments": "by", "windows": "every", "totals": "totals"}
ARGUMENTS |= {"policies": "threshold", "at": "at", "classes": "average"}
TEXT = """# What works with what

This holds for polars, lazy and pandas frames, and for [Spark, DuckDB and Ibis](../scale/engines.md), which refuse only `audit_sample`. A pair marked "no" is refused at the call, with the reason.
Every method takes weights and clusters. Those without "repeats" take one column as `fold`, and pool its rows.

{features}

For `rollup`, weights, clusters, models and classes are those of the table that was saved. `compare` takes one champion, and a list of challengers. `decide` refuses `unit` only with `at`.

## Metrics

A method that is not listed takes no metric, or any. `compare` takes no `coverage`, as it is of the rows that both models answered. An optional default is left out where the frame cannot give it, and under an average if it has no direction.

{metrics}

## What averages and saved tables refuse

- An average has intervals and tests at one threshold or operating point for each class, and not over a sweep. It has none for money, label-free metrics but `coverage`,
  `baseline_accuracy` or `roc_auc_ovo`. It needs a grid, and not `thresholds="all"`.
- A [saved table](../scale/saved-tables.md) gives metrics of counts and sums, and a sweep those of ranks too. It has intervals only for plain counts and without an average.
- Saved `coverage` needs `total_scored`, and rows without weights. Under `unscored="wrong"`, a saved table cannot pick a threshold, or give `mcc` or `kappa` of all classes.
- From weighted rows, `labels_needed` takes only metrics of the counts at a threshold, without an average or clusters.
- With `fold`, a sweep needs a grid, and `pick_threshold` takes no limit on a count, and with repeats no `confidence`. No method takes a saved table of folds.
- Label-free metrics, also in `at`, cannot be reweighted by `assume_prevalence`.
- `monitor` and `estimate` with windows meet `at` once on the whole reference, so they take a share of the rows and not a number of alerts.
"""  # noqa: E501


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
