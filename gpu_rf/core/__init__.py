"""Host code that both backends run."""
