"""`mpengine train`: from songs to a model's folder. docs/training.md has the map."""
