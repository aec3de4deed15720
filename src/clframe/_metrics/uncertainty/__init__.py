"""Interval and test formulas, on arrays with one entry per row of a table."""
