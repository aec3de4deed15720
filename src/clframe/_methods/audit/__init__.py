"""The methods `audit_sample` and `labels_needed`, which plan the labelling of a sample."""
