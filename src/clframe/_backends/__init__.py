"""An adapter for each kind of frame: it finds columns, runs the scan and gives a table back."""
