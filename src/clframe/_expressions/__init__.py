"""Metrics as polars expressions, such as `pl.col("label").clf.recall("score", threshold=0.2)`.

Each is built in three steps, none of which calls Python for each group:

1. `columns.py` checks the user's columns a batch of rows at a time, and codes them.
2. `aggregates.py` adds those up with polars' own aggregations, which stream.
3. The registry's formula is applied to the sums of all groups at once.
"""
