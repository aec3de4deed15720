"""What every method shares: making a request, running it and assembling a table."""
