"""The method `pick_threshold`, and the code that only it uses."""
