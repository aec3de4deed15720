"""Plots, styled tables and results as text.

Much of this package needs the libraries of the `plot` extra. `entry`, which clframe imports at
start-up, therefore imports those parts only when they are called.
"""
