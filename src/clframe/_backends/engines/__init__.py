"""Counting inside Spark, DuckDB or Ibis. It is imported only when a frame of theirs is evaluated.

`frame.py` finds the user's columns, and `queries.py` runs a request. Both write their queries in
narwhals, a library with the API of polars that runs on each engine, and `dialect.py` has the steps
that must differ from polars. What narwhals cannot express is declared in `native.py`, and written
for each engine in `duckdb.py`, `ibis.py` and `spark.py`.
"""
