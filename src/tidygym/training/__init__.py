"""Model training. Requires the `learn` extra."""
