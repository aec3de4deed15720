"""The method `estimate`, which says what a metric could be while labels are still missing.

- `estimate.py` is the method: it finds the worst-case bounds and builds the table.
- `completion.py` evaluates a metric once the unlabelled rows are given labels.
- `assumptions.py` chooses among the three assumptions on which an estimate can rest.
- `calibration.py`, `error_rates.py` and `random_labels.py` each estimate under one assumption, and
  test whether the data refute it.
- `expected_labels.py` sums the rows by score bin for the first two, and forecasts labels from that.
- `score_moments.py` sums the scores for the third.
"""
