"""The method `monitor`, which judges each time window against the windows of a reference.

A *series* is all the windows of one group of rows, such as one country, for one metric.

- `monitor.py` is the method: it reads the arguments and asks for the scan.
- `windows.py` describes the windows: their length, their rows, and their time of week or day.
- `drift.py` predicts a metric from the reference, on one of the scales in `scales.py`.
- `psi.py` does the same for the population stability index.
- `margins.py` says how large a change must be to matter.
- `missing_rows.py` bounds a value where more labels or scores are missing than usual.
- `outages.py` tests whether a window has far fewer scored rows than it should.
- `statuses.py` gathers what one window shows by itself, for a batch of slices.
- `alarms.py` settles each status from all slices, and from `cumulative_sum.py` over the windows.
- `gate.py` picks, from a finished table, the rows that `assert_passed` judges.
"""
