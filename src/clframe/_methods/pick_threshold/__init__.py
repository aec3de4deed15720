"""The method `pick_threshold`, which finds each slice's best threshold and returns it as a policy.

- `pick_threshold.py` is the method: it reads the arguments, and builds the table with its statuses.
- `search.py` chooses the best threshold among those that meet the user's requirements.
- `small_slices.py` pools all slices, for those with too few rows for a threshold of their own.
- `few_alerts.py` finds the thresholds that meet a floor on precision with too few alerts.
- `certify.py` says which thresholds meet a requirement with the `confidence` that was asked for.
- `alert_budget.py` spreads one budget of alerts over all slices, for `shared_alerts`.
- `cross_fitting.py` gives the counts at the chosen thresholds, from any held-out folds.
"""
