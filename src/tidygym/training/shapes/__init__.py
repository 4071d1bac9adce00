"""Training of the network that classifies segmented objects in any pose."""
