"""The review: what is wrong with a model, in sentences.

1. `gathering.py` calls the public methods, and keeps their tables.
2. `findings/` reads those tables, with one function for each kind of finding. No function looks at
   what another has found, so one fault cannot hide another.
3. `review.py` holds both, and shows them as text (`text.py`) or as a page (`page/`).
"""
