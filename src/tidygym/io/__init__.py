"""File I/O (atomic writes, documents, checkpoints, camera and cell files) and worker processes."""
