"""Formulas for confidence intervals and tests, on arrays with one value per row of a result."""
