"""What every public method shares: making a request, running it and assembling a table.

Start with `start.py`, which opens a call, and `call.py`, which has its steps.
"""
