"""The method `explain_change`, and the code that only it uses."""
