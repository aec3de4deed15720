"""The statistics that metrics are computed from.

A statistic says what the scan must sum over the rows, and what to compute from those sums once
they are merged for each slice. Start with `summary.py` and `records.py`.
"""
