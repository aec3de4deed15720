"""One module per question that a user asks, and the parts that they share."""
