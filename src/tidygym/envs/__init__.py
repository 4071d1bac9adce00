"""Tasks and the Gymnasium adapter."""
