"""The collision model and the shape fitting for grasp and motion planning."""
