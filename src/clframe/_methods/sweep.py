"""`sweep`: a report at many thresholds."""

from clframe._call.at import read_at
from clframe._call.call import Call
from clframe._call.metric_spec import MetricArguments
from clframe._call.report_table import run_report
from clframe._spec import options
from clframe._spec.slices import SlicingArguments
from clframe._spec.thresholds import ThresholdArguments
from clframe._spec.types import Table
from clframe.errors import SchemaError

DEFAULT_GRID = 101


def sweep(
    call: Call,
    thresholds: object,
    slices: SlicingArguments,
    values: MetricArguments,
    points: object = None,
) -> Table:
    """`Evaluation.sweep`, whose help ends with these sections.

    Parameters
    ----------
    thresholds : int, list of floats, "logit" or "all"
        How many to spread evenly over 0..1; the thresholds themselves; "logit" for 983 that
        are dense near 0 and 1, from which a saved sweep can rank; or "all" for each distinct
        score.
    at : dict, optional
        Operating points in place of `thresholds`. `{"total_alert_rate": [0.01, 0.1]}` gives
        the gains table.

    Returns
    -------
    frame
        The columns of `report`, with a row for each slice and threshold. Under `at`, also
        `target`.

    $raises

    Examples
    --------
    >>> df = pl.DataFrame({"y_true": [1, 1, 0, 0], "y_score": [0.9, 0.4, 0.6, 0.1]})
    >>> df.clf.sweep([0.3, 0.8]).select("threshold", "tp", "fp", "recall")
    shape: (2, 4)
    ┌───────────┬─────┬─────┬────────┐
    │ threshold ┆ tp  ┆ fp  ┆ recall │
    │ ---       ┆ --- ┆ --- ┆ ---    │
    │ f64       ┆ i64 ┆ i64 ┆ f64    │
    ╞═══════════╪═════╪═════╪════════╡
    │ 0.3       ┆ 2   ┆ 1   ┆ 1.0    │
    │ 0.8       ┆ 1   ┆ 0   ┆ 0.5    │
    └───────────┴─────┴─────┴────────┘
    """
    at = read_at(points, swept=True)
    if at and not (options.is_count(thresholds) and thresholds == DEFAULT_GRID):
        raise SchemaError("at= finds the thresholds, so it cannot be given them too. Drop one.")
    if at:
        call = call.suited_to(values.metrics)
    slicing, spec = call.slicing(slices), values.resolve(call.metrics)
    if at:
        models = call.deciding(spec, slicing, ThresholdArguments(at=at))
    else:
        models = call.sweeping(thresholds)
    request = call.request(slicing, models, spec)
    return run_report(call, request, spec)
