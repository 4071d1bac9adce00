"""Scenes written per second: against a plain PyBullet script, and on all cores.

    python benchmarks/generation.py [--long]

`--long` adds the command line at 1,000 and 10,000 scenes, which needs 5 GB of disk.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pybullet as p
from memory_usage import get_peak_memory_mb
from plain_pybullet import load_scene, render_image

from tidygym.datasets.generation import generate_dataset
from tidygym.datasets.settings import Settings
from tidygym.datasets.source import Source


def measure_baseline_rate(settings: Settings, scene_count: int) -> float:
    """Return the scenes per second of a plain PyBullet script that loads, renders, adds noise and saves.

    Scene generation is not timed, and the script neither compresses nor labels.
    """
    source, rng = Source(settings), np.random.default_rng(0)
    generated_scenes = [source.sample_storage_scene(index) for index in range(scene_count)]
    assert all(len(body.shape.mesh.faces) for scene in generated_scenes for body in scene.fixtures)
    with tempfile.TemporaryDirectory() as directory:
        start = time.process_time()
        for index, scene in enumerate(generated_scenes):
            load_scene(scene)
            rgb, depth, _ = render_image(source.intrinsics, scene.world_from_camera)
            noisy_depth = 348 / np.rint(348 / depth + rng.normal(0, 0.5, depth.shape))
            boxes = np.array([(*box.center, *box.size, box.yaw) for box in scene.volumes])
            np.savez(
                Path(directory, f"{index}.npz"),
                rgb=rgb,
                depth=(1000 * noisy_depth).astype(np.uint16),
                boxes=boxes,
            )
        return scene_count / (time.process_time() - start)


def measure_rate(settings: Settings, scene_count: int) -> float:
    with tempfile.TemporaryDirectory() as directory:
        generate_dataset(settings, 2, ["native"], Path(directory, "warm"), jobs=1)
        start = time.process_time()
        generate_dataset(settings, scene_count, ["native"], Path(directory, "timed"), jobs=1)
        return scene_count / (time.process_time() - start)


def measure_command_rate(scene_count: int, jobs: int) -> float:
    """Return the scenes per second of `tidygym generate`, start-up included, and print its peak memory."""
    with tempfile.TemporaryDirectory() as directory:
        command = [Path(sys.executable).with_name("tidygym"), "generate", "storage", "--out", directory]
        start, peak = time.perf_counter(), 0.0
        with subprocess.Popen(
            [*command, "--scenes", str(scene_count), "--jobs", str(jobs)], stdout=subprocess.DEVNULL
        ) as process:
            while process.poll() is None:
                children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
                peak = max(peak, sum(map(get_peak_memory_mb, [process.pid, *children])))
                time.sleep(0.1)
        seconds = time.perf_counter() - start
    print(
        f"{scene_count:,} scenes, {jobs} jobs: {seconds:.0f} s, {scene_count / seconds:.0f} a second, "
        f"{peak:.0f} MB in all",
        flush=True,
    )
    return scene_count / seconds


if __name__ == "__main__":
    p.connect(p.DIRECT)
    for kind in ("rooms", "paper"):
        storage = Settings("storage", seed=77, kind=kind)
        rate, baseline_rate = measure_rate(storage, 400), measure_baseline_rate(storage, 40)
        print(
            f"storage, {kind}: tidygym {rate:.0f}, plain PyBullet {baseline_rate:.1f}, {rate / baseline_rate:.1f}x",
            flush=True,
        )
    if "--long" in sys.argv:
        core_count = os.cpu_count() or 1
        measure_command_rate(1000, core_count)
        speedup = measure_command_rate(10_000, core_count) / measure_command_rate(5000, 1)
        print(f"scaling: {speedup:.2f}x on {core_count} cores")
