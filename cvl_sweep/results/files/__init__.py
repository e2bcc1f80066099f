"""The result files that each trial keeps."""
