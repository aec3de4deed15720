"""The only code that reads rows. It reduces them to sums per slice."""
