"""Where several classes become slices, each with one class against the rest."""
