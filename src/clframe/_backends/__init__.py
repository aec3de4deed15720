"""The only code that reads rows: polars, other engines through narwhals, and saved tables."""
