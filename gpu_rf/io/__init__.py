"""Model files, pickles and checkpoints. docs/model-files.md describes the format."""
