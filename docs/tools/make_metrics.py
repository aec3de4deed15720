"""`python docs/tools/make_metrics.py` writes the list of metrics from the metrics of the code."""

from pathlib import Path

import clframe

PAGE = Path(__file__).parents[1] / "reference" / "metrics.md"
OPENING = """# Metrics

`clframe.list_metrics()` returns this list. You can ask for a metric by its name or by an alias, and
its column has the name that you used. `monitor` also takes [`psi`](../operate/drift.md).
[Concepts](../concepts.md#alerts-and-the-four-counts) defines `tp`, `fp`, `fn` and `tn`.
"""
HEAD = "| name | aliases | definition | range | better |\n| --- | --- | --- | --- | --- |\n"
MOST_NEEDED = (
    *("recall", "precision", "f1", "mcc", "fpr", "prevalence"),
    *("roc_auc", "average_precision", "log_loss", "total_alerts"),
)


def text():
    lines = {
        name: f"| `{name}` | {aliases or ''} | {definition} | {span} | {better or ''} |\n"
        for name, aliases, definition, span, better in clframe.list_metrics().rows()
    }
    first = "".join(lines.pop(name) for name in MOST_NEEDED)
    defaults = ", ".join(f"`{name}`" for name in clframe.list_metrics()["name"][:10])
    return (
        f"{OPENING}\n## The ten that most people need\n\n{HEAD}{first}\n"
        f"Without `metrics`, a report has {defaults}.\n\n"
        f"## The others\n\n{HEAD}{''.join(lines.values())}"
    )


if __name__ == "__main__":
    PAGE.write_text(text(), "utf-8")
