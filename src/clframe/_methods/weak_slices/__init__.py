"""The method `weak_slices`, which searches for groups of rows on which the model errs more.

- `weak_slices.py` is the method: it reads the arguments and runs a search for each class.
- `errors_by_group.py` sums the right and the wrong rows for each combination of values.
- `slice_search.py` tests every group, drops findings that others explain, and builds the table.
- `design_effects.py` says how far clustered rows inflate the variance of those tests.
"""
