"""`python docs/tools/make_metrics.py` writes docs/metrics.md from the metrics of the code."""

from pathlib import Path

import clframe

PAGE = Path(__file__).parents[1] / "metrics.md"
OPENING = """# Metrics

This is `clframe.list_metrics()`. The first ten are the defaults. A column is named as you asked for
it, alias or not. `monitor` also takes `psi`.

| name | aliases | definition | range | better |
| --- | --- | --- | --- | --- |
"""


def text():
    return OPENING + "".join(
        f"| `{name}` | {aliases or ''} | {definition} | {span} | {better or ''} |\n"
        for name, aliases, definition, span, better in clframe.list_metrics().rows()
    )


if __name__ == "__main__":
    PAGE.write_text(text(), "utf-8")
