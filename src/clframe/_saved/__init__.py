"""A saved report or sweep as a source of sums."""
