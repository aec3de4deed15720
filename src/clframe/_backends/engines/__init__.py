"""Counting inside Spark, DuckDB or Ibis. Imported only when a frame of theirs is evaluated."""
