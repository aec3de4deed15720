"""The review page that `to_html` writes."""
