"""The networks for photos: DETR, compressed, and the verifier of the object network's candidates."""
