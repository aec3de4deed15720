"""The review as a page. It shows the review's tables and findings, and computes nothing itself.

`write` is the entry point, `sections` prepares the tables and charts, and `assets/` holds the
templates.
"""
