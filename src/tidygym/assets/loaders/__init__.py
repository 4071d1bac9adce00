"""Load users' meshes, and derive their collision shapes and storage volumes."""
