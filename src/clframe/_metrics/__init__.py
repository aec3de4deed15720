"""What each metric is, and how its value and limits follow from the sums."""
