"""The method `monitor`, and the code that only it uses."""
