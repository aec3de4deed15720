"""The method `weak_slices`, and the code that only it uses."""
