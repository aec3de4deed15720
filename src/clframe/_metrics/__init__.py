"""One declaration for each metric, and how values, intervals and tests follow from a summary."""
