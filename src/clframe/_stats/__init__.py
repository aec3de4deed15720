"""Each statistic: what it sums per row, and what it offers once the sums are merged per slice."""
