"""The method `monitor`, which judges each time window against the windows of a reference.

- `monitor.py` is the method: it gives each window and metric a status.
- `windows.py` describes the windows: their length, their rows, and their time of week or day.
- `drift.py` predicts a metric from the reference, and tests each window against that.
- `scales.py` has the transformations on which those tests are made.
- `outages.py` tests whether a window has far fewer scored rows than it should.
- `gate.py` picks, from a finished table, the rows that `assert_passed(latest=...)` judges.
"""
