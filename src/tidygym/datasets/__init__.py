"""Labelled data sets: scene presets, generation, readers and writers."""
