"""Training figures, folded from the spool: episodes, logged values and rates."""
