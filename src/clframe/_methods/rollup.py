"""`rollup`: coarser slices from saved counts, as the raw rows would have given them."""

from clframe._call.call import Call
from clframe._call.metric_spec import MetricArguments
from clframe._call.report_table import run_report
from clframe._call.saved_call import SavedCall
from clframe._spec.slices import SlicingArguments
from clframe._spec.types import Table


def rollup(call: Call, slices: SlicingArguments, values: MetricArguments) -> Table:
    """`Evaluation.rollup`, whose help ends with these sections.

    Returns
    -------
    frame
        The columns of `report`.

    $raises

    Examples
    --------
    >>> saved = pl.DataFrame({"shop": ["a", "b"], "tp": [1, 5], "fp": 2, "fn": 1, "tn": 50})
    >>> saved.clf.rollup().select("n", "tp", "fn", "recall")
    shape: (1, 4)
    ┌─────┬─────┬─────┬────────┐
    │ n   ┆ tp  ┆ fn  ┆ recall │
    │ --- ┆ --- ┆ --- ┆ ---    │
    │ i64 ┆ i64 ┆ i64 ┆ f64    │
    ╞═════╪═════╪═════╪════════╡
    │ 112 ┆ 6   ┆ 2   ┆ 0.75   │
    └─────┴─────┴─────┴────────┘
    """
    assert isinstance(call, SavedCall)
    spec = values.resolve(call.metrics)
    request = call.request(call.slicing(slices), [call.as_saved()], spec)
    return run_report(call, request, spec)
