"""A call's arguments, checked and frozen into a `Plan`."""
