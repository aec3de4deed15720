"""The review page that `to_html` writes.

`write` is the entry point. `overview` and `sections` get the figures from the public methods,
`findings` turns them into the sentences of the first screen, and `assets/` holds the templates.
"""
