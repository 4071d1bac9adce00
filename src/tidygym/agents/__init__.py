"""Grasp sampling, skill planning, the agents and the episode loop."""
