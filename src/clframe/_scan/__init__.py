"""The one pass over the rows, and the way from its sums to a `Summary` for each batch of slices.

Read the files in this order:

1. `rows.py` builds the query that gives the user's columns our names, and each row its decision.
2. `sums.py` groups those rows into a small table of sums.
3. `batches.py` checks the sums (`guards.py`), encodes their labels (`label_encoding.py`), lays out
   the slices (`layout.py`), and hands them on in batches.

The first two steps are expressions that run in any engine, with `dialect.py` for what differs.
The other files each serve one feature, such as calendar windows or several classes.
"""
