"""Evaluating a saved report or sweep, whose counts stand in for the rows that they came from.

`columns.py` finds the table's columns, and `source.py` answers a request from it. On the way,
`checks.py` refuses a table that does not add up, `thresholds.py` picks the saved thresholds,
`decoding.py` turns counts back into sums, and `coarseness.py` flags a grid too coarse to rank by.
`runs.py` finds the distinct slices of a long table quickly.
"""
