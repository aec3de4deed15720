"""The method `estimate`, and the code that only it uses."""
