"""The findings of a review. To add a kind, write its function and list it in `_FINDERS`."""
