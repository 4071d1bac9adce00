"""The generalist agent: one network chooses the object, the destination, the placement and the grasp."""
