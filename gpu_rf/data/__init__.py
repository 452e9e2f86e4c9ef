"""From what the caller passes to matrices, targets and weights."""
