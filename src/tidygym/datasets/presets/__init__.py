"""One module per preset. Each samples a scene and renders its views."""
