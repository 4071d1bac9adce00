"""Trained agents. They run on ONNX Runtime, which is part of the base install."""
