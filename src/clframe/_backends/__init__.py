"""An adapter for each kind of frame, which finds its columns, scans its rows and returns a table.

`frames.py` picks the adapter, and `backend.py` says what every adapter must do.
"""
