"""Counting inside Spark or DuckDB. Imported only when a frame of theirs is evaluated."""
