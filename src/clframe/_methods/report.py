"""`report`: how does the model do in each slice?"""

from clframe._call.call import Call
from clframe._call.metric_spec import MetricArguments
from clframe._call.report_table import run_report
from clframe._spec.slices import SlicingArguments
from clframe._spec.thresholds import ThresholdArguments
from clframe._spec.types import Table


def report(
    call: Call, slices: SlicingArguments, threshold: ThresholdArguments, values: MetricArguments
) -> Table:
    """`Evaluation.report`, whose help ends with these sections.

    Returns
    -------
    frame
        $keys
        Then `threshold`, if one number decides; the rows that count, `n` and
        `n_positive`, and those that do not, `n_unlabelled` and `n_unscored`; `tp`, `fp`,
        `fn` and `tn`; `design`, unless the rows are plain; `notes` on what to distrust; and
        the metrics, null where undefined.

    $raises

    References
    ----------
    Wilson (1927), Journal of the American Statistical Association 22, 209.
    Newcombe (2006), Statistics in Medicine 25, 559.

    Examples
    --------
    >>> df = pl.DataFrame({"y_true": [1, 1, 0, 0], "y_score": [0.9, 0.4, 0.2, 0.1]})
    >>> df.clf.report().select("tp", "fp", "fn", "tn", "recall")
    shape: (1, 5)
    ┌─────┬─────┬─────┬─────┬────────┐
    │ tp  ┆ fp  ┆ fn  ┆ tn  ┆ recall │
    │ --- ┆ --- ┆ --- ┆ --- ┆ ---    │
    │ i64 ┆ i64 ┆ i64 ┆ i64 ┆ f64    │
    ╞═════╪═════╪═════╪═════╪════════╡
    │ 1   ┆ 0   ┆ 1   ┆ 2   ┆ 0.5    │
    └─────┴─────┴─────┴─────┴────────┘
    """
    call = call.suited_to(values.metrics)
    slicing, spec = call.slicing(slices), values.resolve(call.metrics)
    request = call.request(slicing, call.deciding(spec, slicing, threshold), spec)
    return run_report(call, request, spec)
