"""Plots, styled tables and the review page. Only `entry` may be imported without the extra."""
