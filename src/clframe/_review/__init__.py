"""The review of a model."""
