"""Plots, styled tables and the review page.

Much of this package needs the libraries of the `plot` extra. The modules that clframe imports at
start-up, `entry` and `to_html`, therefore import the rest only when they are called.
"""
