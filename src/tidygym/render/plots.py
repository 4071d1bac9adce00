"""Line plots as RGB images."""

from collections.abc import Mapping

import numpy as np

from tidygym.geometry import Array


def plot_unit_curves(curves: Mapping[str, tuple[Array, Array]], x_label: str, y_label: str) -> Array:
    """Return an RGB plot of `curves`, which maps each legend label to (x, y) values from 0 to 1."""
    # Imported late, since Matplotlib is slow to load. Bypassing pyplot avoids its global state and GUI backends.
    from matplotlib import colormaps
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure
    from matplotlib.rcsetup import cycler

    figure = Figure(figsize=(9, 5.5), dpi=100, layout="constrained")
    axes = figure.subplots()
    limits = (-0.02, 1.02)  # the margin keeps curves at 0 or 1 off the frame
    axes.set(xlabel=x_label, ylabel=y_label, xlim=limits, ylim=limits)
    axes.set_prop_cycle(cycler(linestyle=["-", "--"]) * cycler(color=colormaps["tab10"](range(10))))
    axes.grid(alpha=0.3)
    for label, (x, y) in curves.items():
        axes.plot(x, y, label=label)
    if curves:
        figure.legend(loc="outside right upper")
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]
