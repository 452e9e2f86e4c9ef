"""Held-out error beside other forests, paired over random splits of each table."""
