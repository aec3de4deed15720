"""The methods `compare` and `leaderboard`, which test models against each other on the same rows.

- `compare.py` is the method that tests a challenger against a champion.
- `challenger.py` reads its arguments about the challenger.
- `error_kinds.py` finds the kind of error that its margins leave uncovered.
- `leaderboard.py` is the method that ranks several models.
- `paired.py` estimates the difference between two models, with its interval and p-value.
- `verdicts.py` turns that difference into a verdict that allows for missing rows.
"""
