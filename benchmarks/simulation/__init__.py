"""Seeded simulations on synthetic rows, where the truth is known."""
