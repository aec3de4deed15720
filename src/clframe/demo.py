"""A short tour of clframe on synthetic data. Run it with `python -m clframe.demo`.

It shows how accuracy misleads when positives are rare, then a report by segment and a sweep.
"""

import tempfile
from pathlib import Path

import polars as pl

from clframe._accessors import evaluate
from clframe.datasets import make_alerts


def main() -> None:
    """Print three example tables, and save the last of them to a temporary directory."""
    alerts = make_alerts(200_000, seed=0)
    evaluation = evaluate(alerts)
    print(f"{len(alerts):,} synthetic payments, of which {alerts['y_true'].sum():,} are fraud.")

    never_alerting = evaluation.report(threshold=float("inf"))
    _print_table(
        "The accuracy trap: a model that never alerts is 98% accurate.",
        never_alerting.select("tp", "fp", "fn", "tn", "accuracy", "recall", "mcc", "notes"),
    )

    report = evaluation.report(by="country", threshold=0.3, totals=True)
    # The row of the total has no country.
    report = report.with_columns(pl.col("country").fill_null("(all)"))
    _print_table(
        "By country at a threshold of 0.3: accuracy is alike everywhere, and recall is not.",
        report.select("country", "n", "accuracy", "recall", "precision", "mcc", "notes"),
    )

    sweep = evaluation.sweep([0.05, 0.2, 0.5], by="channel")
    _print_table(
        "A sweep by channel: a lower threshold buys recall with precision.",
        sweep.select("channel", "threshold", "tp", "fp", "fn", "recall", "precision", "mcc"),
    )
    path = Path(tempfile.mkdtemp(prefix="clframe-")) / "sweep.parquet"
    sweep.write_parquet(path)
    print(f"\nThe sweep is saved to {path}")


def _print_table(heading: str, table: pl.DataFrame) -> None:
    """Print the heading, and then the table as Markdown with missing text left blank."""
    table = table.with_columns(pl.col(pl.String).fill_null(""))
    with pl.Config(
        tbl_formatting="ASCII_MARKDOWN",
        tbl_hide_dataframe_shape=True,
        tbl_hide_column_data_types=True,
        tbl_width_chars=120,
        fmt_str_lengths=60,
        float_precision=3,
    ):
        print(f"\n{heading}\n\n{table}")


if __name__ == "__main__":
    main()
