"""Rigid-body simulation of a scene and the robot. This is the only package that imports PyBullet."""
