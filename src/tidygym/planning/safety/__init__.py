"""The safety monitor, which checks every move against what the camera sees."""
