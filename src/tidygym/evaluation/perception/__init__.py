"""Perception metrics on labelled data."""
