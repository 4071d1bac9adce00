"""Each command's help, and from start to end the commands that need no device, page or training."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from suite import SEED, Case, Work, as_unit_work, scale_image_size
from suite.meshes import write_mesh_file
from tidygym.cli.main import COMMANDS, SUBCOMMANDS
from tidygym.datasets.generation import generate_dataset
from tidygym.datasets.settings import Settings
from tidygym.datasets.source import Source
from tidygym.io.camera_files import write_calibration

FIRST_STEP_SCRIPT = (
    "import gymnasium as g; e = g.make('tidygym:tidygym/Stow-v0', obs_mode='rgbd');"
    "e.reset(); e.step(e.action_space.sample())"
)
FRAME_COMMANDS = {
    "detect storage": ("storage", "depth0.png --camera camera.json"),
    "detect objects": ("tabletop", "rgb0.png --depth depth0.png --camera camera.json"),
    "detect patterns": ("books", "rgb0.png"),
    "detect patterns --boxes boxes.json": ("books", "rgb0.png"),
    "detect changes": ("pairs", "rgb0.png rgb1.png"),
    "detect poses --mesh ../mug-15000.stl": ("tabletop", "rgb0.png --depth depth0.png --camera camera.json"),
}


def prepare_command(directory: Path, arguments: str) -> Work:
    def run_work() -> None:
        shutil.rmtree(directory / "out", ignore_errors=True)
        program = Path(sys.executable).with_name("tidygym")
        subprocess.run([program, *arguments.split()], cwd=directory, check=True, stdout=subprocess.DEVNULL)

    return as_unit_work(run_work)


def prepare_frame_command(directory: Path, name: str, scale: int) -> Work:
    preset, files = FRAME_COMMANDS[name]
    write_mesh_file(directory, "mug", 15_000, ".stl")
    (directory := directory / f"{preset}-{scale}").mkdir(exist_ok=True)
    for sample in Source(
        Settings(preset, SEED, "test", image_size=scale_image_size((640, 480), scale), views=1)
    )[0]:
        Image.fromarray(sample.frame.rgb).save(directory / f"rgb{sample.view}.png")
        Image.fromarray(np.rint(1000 * sample.frame.depth).astype(np.uint16)).save(
            directory / f"depth{sample.view}.png"
        )
        write_calibration(directory / "camera.json", sample.frame.intrinsics)
        (directory / "boxes.json").write_text(json.dumps([item.box for item in sample.objects]))
    return prepare_command(directory, f"{name} {files}")


def prepare_dataset_command(directory: Path, preset: str, arguments: str, scale: int) -> Work:
    generate_dataset(
        Settings(preset, SEED, "test", views=1), 4 * scale, ["native"], directory / f"{preset}{scale}"
    )
    return prepare_command(directory, f"{arguments} {preset}{scale}")


def iter_cases(directory: Path) -> Iterator[Case]:
    names = [
        f"{name} {subject}".strip() for name in ("", *COMMANDS) for subject in SUBCOMMANDS.get(name, [""])
    ]
    for arguments in (f"{name} --help".strip() for name in names):
        yield Case(
            f"tidygym {arguments}", lambda _, arguments=arguments: prepare_command(directory, arguments)
        )
    yield Case(
        "Python to a first step",
        lambda _: as_unit_work(partial(subprocess.check_call, [sys.executable, "-c", FIRST_STEP_SCRIPT])),
    )
    for arguments in ("doctor", "demo --out out"):
        yield Case(
            f"tidygym {arguments.split()[0]}",
            lambda _, arguments=arguments: prepare_command(directory, arguments),
        )
    for task, agent, count in (
        ("PickPlace", "learned", 20),
        ("Stow", "oracle", 4),
        ("Rearrange", "scripted", 2),
    ):
        arguments = f"evaluate tidygym/{task}-v0 --agent {agent} --seed {SEED} --episodes"
        yield Case(
            f"tidygym evaluate, {count} of {task}, {agent}",
            lambda n, arguments=arguments, count=count: prepare_command(
                directory, f"{arguments} {count * n}"
            ),
            "episodes",
        )
    yield Case(
        "tidygym annotate",
        lambda n: prepare_command(
            directory, f"annotate {write_mesh_file(directory, 'bookshelf', 50_000 * n, '.obj').name}"
        ),
        "triangles",
    )
    yield Case(
        "tidygym generate, 50 of storage",
        lambda n: prepare_command(directory, f"generate storage --seed {SEED} --out out --scenes {50 * n}"),
        "scenes",
    )
    yield Case(
        "tidygym export",
        partial(prepare_dataset_command, directory, "tabletop", "export --format bop --out out"),
        "scenes",
    )
    for name in FRAME_COMMANDS:
        yield Case(
            f"tidygym {name.partition(' --mesh')[0]}",
            partial(prepare_frame_command, directory, name),
            "pixels",
        )
    presets = {
        "storage": "storage",
        "objects": "tabletop",
        "poses": "tabletop",
        "patterns": "books",
        "changes": "pairs",
    }
    for name, preset in presets.items():
        yield Case(
            f"tidygym score {name}",
            partial(prepare_dataset_command, directory, preset, f"score {name}"),
            "scenes",
        )
