"""Detect storage volumes, objects, poses, patterns and changes in camera frames, without the simulator."""
