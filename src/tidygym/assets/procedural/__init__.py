"""Procedural furniture, objects and robot meshes."""
