"""The metrics: how each is declared, found by name and computed.

`metric.py` says what a declaration holds, and `definitions/` has the declarations. `registry.py`
finds one by name. `values.py` computes it for two classes, and `averages.py` over several.
`uncertainty/` has the formulas for confidence intervals.
"""
