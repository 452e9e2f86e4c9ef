"""A fit: its plan, the level loop, the trainer, and out-of-bag scoring."""
