"""Which slices a result has: keys, calendar windows and totals."""
