"""Fit the sensor model's noise parameters to depth frames of a plane, so that they match a real camera."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import least_squares

from tidygym.assets.materials import Material
from tidygym.assets.procedural.builder import Builder
from tidygym.camera import Frame
from tidygym.errors import InputError
from tidygym.geometry import Array, invert_transform
from tidygym.perception.table import fit_table_plane
from tidygym.render.renderer import RenderBuffers, Renderer
from tidygym.render.sensor import Sensor

_PATCH_SIZE = 24
_MAX_FRAMES, _MIN_PATCHES = 6, 40
_FITTED_PARAMETERS = ("disparity_noise", "depth_noise", "grain")
_LOG_SCALE_BOUNDS = (-2.5, 2)
_PRIOR_WEIGHT = 0.03  # keeps a parameter that the frames do not determine at its initial value
_JACOBIAN_STEP = 0.15  # large, because quantisation makes the residuals piecewise constant


@dataclass(frozen=True, eq=False)
class SensorFit:
    """Each row of `noise_table` holds a distance, the measured noise and the simulated noise, in metres."""

    sensor: Sensor
    noise_table: Array


def fit_sensor(frames: Sequence[Frame], initial_sensor: Sensor) -> SensorFit:
    """Fit the noise parameters of `initial_sensor` to `frames`.

    Noise is the RMS plane-fit residual in patches of 24 × 24 pixels. Frames at several distances separate disparity
    noise from depth noise.
    """
    frames = [
        replace(frames[i], world_from_camera=np.eye(4))
        for i in np.unique(np.linspace(0, len(frames) - 1, _MAX_FRAMES).astype(int))
    ]
    intrinsics = frames[0].intrinsics
    planes = [plane for frame in frames if (plane := _PlaneObservation.from_frame(frame))]
    if sum(len(plane.patch_indices) for plane in planes) < _MIN_PATCHES:
        raise InputError(
            f"fewer than {_MIN_PATCHES} planar patches are in view; "
            "record a bare wall or table that fills most of the image"
        )
    null_band_width = int(np.argmax(np.any([frame.depth.any(axis=0) for frame in frames], axis=0)[::-1]))
    initial_sensor = replace(initial_sensor, intrinsics=intrinsics, null_band=null_band_width, ideal=False)
    distances = np.concatenate([plane.distances for plane in planes])
    distance_bins = np.array_split(distances.argsort(), 5)
    initial_values = np.array([getattr(initial_sensor, name) for name in _FITTED_PARAMETERS])

    def create_sensor(log_scales: Array) -> Sensor:
        values = (initial_values * np.exp(log_scales)).round(6).tolist()
        return replace(initial_sensor, **dict(zip(_FITTED_PARAMETERS, values, strict=True)))

    def simulate_statistics(log_scales: Array) -> Array:
        sensor = create_sensor(log_scales)
        depths = [sensor.measure_depth(plane.view, intrinsics, np.random.default_rng(0)) for plane in planes]
        return _compute_noise_statistics(depths, planes, distance_bins)

    measured = _compute_noise_statistics([plane.depth for plane in planes], planes, distance_bins)
    solution = _solve_log_scales(simulate_statistics, measured)
    bin_distances = [distances[indices].mean() for indices in distance_bins]
    noise_table = np.column_stack([bin_distances, measured[:, 0], simulate_statistics(solution)[:, 0]])
    return SensorFit(create_sensor(solution), noise_table)


def _solve_log_scales(simulate_statistics: Callable[[Array], Array], measured: Array) -> Array:
    """Return the logarithms of the factors on `_FITTED_PARAMETERS` for which the statistics match `measured`."""

    def compute_residuals(x: Array) -> Array:
        return np.append(np.log(simulate_statistics(x) / measured), _PRIOR_WEIGHT * x)

    def compute_jacobian(x: Array) -> Array:
        steps = _JACOBIAN_STEP * np.eye(len(x))
        differences = [compute_residuals(x + step) - compute_residuals(x - step) for step in steps]
        return np.transpose(differences) / (2 * _JACOBIAN_STEP)

    initial = np.zeros(len(_FITTED_PARAMETERS))
    return np.asarray(
        least_squares(compute_residuals, initial, compute_jacobian, _LOG_SCALE_BOUNDS, max_nfev=10).x
    )


@dataclass(frozen=True, eq=False)
class _PlaneObservation:
    """A frame's `depth`, a noise-free `view` of its plane, and the indices and `distances` of patches on the plane."""

    depth: Array
    view: RenderBuffers
    patch_indices: Array
    distances: Array

    @classmethod
    def from_frame(cls, frame: Frame) -> _PlaneObservation | None:
        if (table_from_camera := fit_table_plane(frame)) is None:
            return None
        builder = Builder()
        builder.add_box((0, 0, -0.5), (60, 60, 1), Material(180, 180, 180))
        view = Renderer([builder.build_mesh()], frame.intrinsics, np.eye(4)).render(
            invert_transform(table_from_camera)[None]
        )
        measured, ideal = _split_patches(frame.depth), _split_patches(view.depth)
        inliers = np.flatnonzero(
            ((measured > 0) & (np.abs(measured - ideal) < 0.012 + 0.012 * ideal**2)).all(axis=1)
        )
        return cls(frame.depth, view, inliers, ideal[inliers].mean(axis=1))


def _compute_noise_statistics(
    depths: Sequence[Array], planes: Sequence[_PlaneObservation], distance_bins: Sequence[Array]
) -> Array:
    """Return the RMS of `_compute_patch_noise` in each of `distance_bins`, with outliers clipped."""
    patch_noise = np.concatenate(
        [
            _compute_patch_noise(depth, plane.patch_indices)
            for depth, plane in zip(depths, planes, strict=True)
        ]
    )
    clipped = (
        np.minimum(patch_noise[indices], 3 * np.nanmedian(patch_noise[indices], axis=0))
        for indices in distance_bins
    )
    return np.sqrt([np.nanmean(values**2, axis=0) for values in clipped]) + 1e-6


def _split_patches(depth: Array) -> Array:
    rows, columns = (side // _PATCH_SIZE for side in depth.shape)
    patches = depth[: rows * _PATCH_SIZE, : columns * _PATCH_SIZE].reshape(
        rows, _PATCH_SIZE, columns, _PATCH_SIZE
    )
    return patches.swapaxes(1, 2).reshape(-1, _PATCH_SIZE**2)


def _compute_patch_noise(depth: Array, patch_indices: Array) -> Array:
    """Return, per patch, the RMS plane-fit residual and the RMS difference of residuals two pixels apart (N, 2).

    Both are NaN for a patch with missing depth.
    """
    patches = _split_patches(depth)[patch_indices].astype(float)
    basis = np.linalg.qr(
        np.column_stack([*np.mgrid[:_PATCH_SIZE, :_PATCH_SIZE].reshape(2, -1), np.ones(_PATCH_SIZE**2)])
    )[0]
    residuals = (patches - patches @ basis @ basis.T).reshape(-1, _PATCH_SIZE, _PATCH_SIZE)
    noise = np.column_stack(
        [residuals.std(axis=(1, 2)), (residuals[:, :, 2:] - residuals[:, :, :-2]).std(axis=(1, 2))]
    )
    return np.where(patches.all(axis=1, keepdims=True), noise, np.nan)
