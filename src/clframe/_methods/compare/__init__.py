"""The methods `compare` and `leaderboard`, which test models on the same rows."""
