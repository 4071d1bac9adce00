"""Geometry and edit models for labelling real frames. The user interface is in `tidygym.browser`."""
