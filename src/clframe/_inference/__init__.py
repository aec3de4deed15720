"""Confidence intervals, tests, worst cases and the evidence behind each verdict."""
