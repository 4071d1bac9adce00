import json
import pkgutil
import re
import shlex
import shutil
import sys
import tomllib
from contextlib import ExitStack, closing
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tidygym.cli.main import main
from tidygym.datasets.generation import generate_dataset
from tidygym.datasets.settings import Settings
from tidygym.datasets.source import Source
from tidygym.io.camera_files import parse_calibration, write_calibration
from tidygym.io.cell_file import CellFile
from tidygym.sim2real.cameras.recording import Recorder, ReplayCamera
from tidygym.sim2real.emulation import emulate_cell

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = {"README.md": ROOT / "README.md"} | {str(path.relative_to(DOCS)): path for path in DOCS.rglob("*.md")}

DATA_SETS = dict.fromkeys(["my-set", "my-test-set", "data/tabletop"], "tabletop")
DATA_SETS |= dict.fromkeys(["my-frames", "my-test-frames", "data/rooms"], "storage")


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text(), re.DOTALL)


@pytest.mark.parametrize("page", sorted(name for name in PAGES if find_code_blocks(name, "python")))
def test_python_snippets_run(page, make_env, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if any("data/rooms" in code for code in find_code_blocks(page, "python")):
        generate_dataset(Settings("storage", kind="paper"), 1, ["native"], "data/rooms", jobs=1)
    env, frame = make_env("Reach"), Source(Settings("storage", kind="paper"))[0][0].frame
    env.reset(seed=0)
    for code in find_code_blocks(page, "python"):
        variables = {"env": env, "depth": frame.depth, "intrinsics": frame.intrinsics}
        exec(code, names := dict(variables))
        assert len(names) > len(variables) + 1


@pytest.fixture
def user_files(tmp_path, monkeypatch, export_mesh):
    """A directory with every file that the docs' commands name."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    Path("src/tidygym/perception/storage").mkdir(parents=True)
    Path("src/tidygym/agents").symlink_to(ROOT / "src/tidygym/agents")
    for name, category in (
        ("my-shelf.stl", "bookshelf"),
        ("bookcase.stl", "bookshelf"),
        ("hammer.obj", "hammer"),
    ):
        export_mesh(category, Path(name))
    before, after = (view.frame for view in Source(Settings("pairs", split="val"))[0])
    books = Source(Settings("books", split="val"))[0][0]
    images = dict.fromkeys(["photo.jpg", "rgb.png", "before.png"], before.rgb)
    images |= {
        "after.png": after.rgb,
        "shelf.jpg": books.frame.rgb,
        "depth.png": (1000 * before.depth).astype("u2"),
    }
    for name, image in images.items():
        Image.fromarray(image).save(name)
    Path("boxes.json").write_text(json.dumps([item.box for item in books.objects]))
    write_calibration(Path("camera.json"), before.intrinsics)
    with closing(Recorder(ReplayCamera([before]), Path("RECORDING"))) as recorder:
        recorder.capture()


def prepare_command(arguments, export_mesh):
    """Create the data sets that a command reads, and return its arguments with the smallest budget."""
    for name in set(arguments) & set(DATA_SETS):
        if not Path(name).exists() and "generate" not in arguments:
            generate_dataset(Settings(DATA_SETS[name], views=1), 3, ["native"], name, jobs=1)
    if "mug.ply" in arguments:
        export_mesh(
            "mug", Path("mug.ply"), matrix=np.diag([1000, 1000, 1000, 1]) if "mm" in arguments else None
        )
    shutil.rmtree("labels", ignore_errors=True)
    minimum_budgets = {"--minutes": "0.005", "--scenes": "2", "--episodes": "1", "--demonstrations": "1"}
    arguments = [minimum_budgets.get(previous, argument) for previous, argument in pairwise(["", *arguments])]
    extra_arguments = {"view": ["--port", "0"], "label": ["--port", "0"], "train": ["--minutes", "0.005"]}
    extra_arguments["evaluate"] = ["--episodes", "1"] * ("--episodes" not in arguments)
    return (
        arguments + extra_arguments.get(arguments[0], []) + ["--scenes", "2"] * ("--fine-tune" in arguments)
    )


@pytest.mark.parametrize("page", sorted(name for name in PAGES if find_code_blocks(name, "sh")))
def test_shell_snippets_run(page, user_files, export_mesh, sparse_video, monkeypatch):
    """The set-up commands are excluded: CI runs them."""
    lines = filter(None, "".join(find_code_blocks(page, "sh")).replace("\\\n", "").splitlines())
    pending_commands = [
        part for line in lines if not line.startswith(("./install", "./check")) for part in line.split("&&")
    ]

    def run_pending_commands():
        while pending_commands:
            program, *arguments = shlex.split(pending_commands.pop(0), comments=True)
            if program == "tidygym":
                assert main(prepare_command(arguments, export_mesh)) == 0, arguments
            else:
                {"cd": monkeypatch.chdir, "cp": shutil.copy}[program](*arguments)

    # What follows a command that serves is typed in another terminal.
    monkeypatch.setattr("tidygym.cli.emulate.wait_for_interrupt", run_pending_commands)
    monkeypatch.setattr("tidygym.cli.pages.wait_for_interrupt", lambda: None)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr("tidygym.training.objects.run._INITIAL_SCENE_COUNT", 2)
    with ExitStack() as stack:
        if any(" cell.toml" in line for line in pending_commands):
            cell_file = CellFile.from_path("examples/cells/table.toml")
            stack.enter_context(emulate_cell(cell_file, "rearrange", Path("cell"), calibrated=True, count=3))
            for name in ("cell.toml", "camera.json"):
                shutil.copy(Path("cell", name), name)
        run_pending_commands()


def test_json_snippet_is_a_camera_file():
    (text,) = (code for page in PAGES for code in find_code_blocks(page, "json"))
    assert parse_calibration(json.loads(text)).get_intrinsics(640, 480).fx == 525


def test_names_and_paths_exist():
    for path in PAGES.values():
        for name in re.findall(r"`(tidygym\.[\w.]+)", path.read_text()):
            assert pkgutil.resolve_name(name) is not None
        for name in re.findall(r"`(?:python )?(\w+/[\w/]+\.py)", path.read_text()):
            assert (ROOT / name).exists() or (ROOT / "src/tidygym" / name).exists(), name


def test_links_resolve():
    for path in PAGES.values():
        for file_name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", path.read_text()):
            target = path.parent / file_name if file_name else path
            assert target.exists(), (path.name, file_name)
            # The site has only the files in docs/, and its build does not check links that leave it.
            assert target.resolve().is_relative_to(DOCS if DOCS in path.parents else ROOT), (
                path.name,
                file_name,
            )
            headings = re.findall(r"^(?:#+|:::) (.*)", target.read_text(), re.MULTILINE) if anchor else []
            assert not anchor or anchor in headings + [
                re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
            ], anchor


def test_site_navigation_lists_every_page():
    navigation = tomllib.loads((ROOT / "zensical.toml").read_text())["project"]["nav"]
    assert set(re.findall(r"[\w/-]+\.md", str(navigation))) == set(PAGES) - {"README.md"}
