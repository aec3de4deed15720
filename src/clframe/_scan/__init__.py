"""The one pass over the rows, and the way from its sums to a `Summary` for each batch."""
