"""The public methods of `Evaluation`, with one file or folder for each feature."""
