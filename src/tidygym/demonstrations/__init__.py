"""Demonstrations: their motion, their recording, and their storage as Minari and LeRobot data sets."""
