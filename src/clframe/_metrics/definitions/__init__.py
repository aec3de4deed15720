"""The declaration of every metric, in one file for each kind of input that a metric reads.

To add a metric, add a `Metric` to the tuple `METRICS` in the file that suits it. The docstring of
each file shows how. Then run `python docs/tools/make_metrics.py` to add it to the manual.
"""
