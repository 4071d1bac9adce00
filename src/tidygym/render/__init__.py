"""Scene rendering: rasteriser, shading, depth sensor model and visualisation."""
