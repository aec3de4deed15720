"""Checks a call's arguments against the user's frame, and freezes them into a `Plan`.

`plan.py` defines the plan and its parts. `source.py` finds columns in a frame of any kind, and
`columns.py` finds those that the roles, such as `y_true` and `y_score`, name. The other modules
each read one group of arguments, or one kind of value as people write it.
"""
