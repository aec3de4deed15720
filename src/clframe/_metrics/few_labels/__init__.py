"""What the unlabelled rows hold, under each assumption that `estimate` can rest on."""
