"""Check libraries, devices and permissions. No robot port is opened, because that can start homing."""

import importlib.util
import os
import platform
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tidygym.envs.simulated_cell import create_simulated_cell
from tidygym.errors import InputError, get_install_command
from tidygym.io.cell_file import CellFile
from tidygym.sim2real.cameras import open_camera
from tidygym.sim2real.cameras.libraries import find_freenect_library, find_openni_directory
from tidygym.sim2real.robots.state_file import RESET_INSTRUCTION, RobotStateFile, lock_device

_MODULES_BY_EXTRA = {
    "real": ("serial", "pymodbus", "openni", "open3d", "viser"),
    "learn": ("torch", "onnx", "onnxscript", "timm", "sb3_contrib", "minari"),
    "cluster": ("ray",),
}
_USB_IDS = {"kinect": ("045e", ("02ae", "02bf")), "xtion": ("1d27", ("0600", "0601", "0609"))}
"""USB vendor id and product ids, by driver."""
_USB_SYSFS_DIRECTORY = Path("/sys/bus/usb/devices")


@dataclass(frozen=True)
class Diagnostic:
    """The result of one check. A non-empty `fix` marks a failure; `needed` is true if the cell file requires it."""

    subject: str
    state: str
    fix: str = ""
    needed: bool = False


def run_diagnostics(path: Path | None = None) -> list[Diagnostic]:
    diagnostics = [
        Diagnostic("Python", f"{platform.python_version()} on {platform.system()} {platform.machine()}")
    ]
    try:
        cell_file = CellFile.from_path(path) if path else None
    except (InputError, OSError) as error:
        cell_file = None
        diagnostics.append(Diagnostic("cell file", "refused", str(error), True))
    cameras = list(cell_file.contents.cameras.values()) if cell_file else []
    drivers = {camera.driver for camera in cameras}
    usb_drivers = {camera.driver for camera in cameras if not camera.is_oni_file}
    for extra, modules in _MODULES_BY_EXTRA.items():
        missing_modules = [module for module in modules if importlib.util.find_spec(module) is None]
        is_required = bool(cell_file) and extra == "real"
        diagnostics.append(
            Diagnostic(
                f"extra {extra}",
                f"lacks {', '.join(missing_modules)}" if missing_modules else "installed",
                get_install_command(extra) * bool(missing_modules),
                is_required,
            )
        )
    for driver, package, library_path in (
        ("kinect", "libfreenect-dev", find_freenect_library()),
        ("xtion", "libopenni2-dev", find_openni_directory()),
    ):
        fix = f"sudo apt install {package}" * (library_path is None)
        diagnostics += [
            Diagnostic(f"{driver} library", str(library_path or "missing"), fix, driver in drivers),
            _check_camera(driver, driver in usb_drivers),
        ]
    if cell_file is None:
        return diagnostics
    failed_subjects = {
        diagnostic.subject for diagnostic in diagnostics if diagnostic.fix and diagnostic.needed
    }
    diagnostics += [
        _check_capture(cell_file, name)
        for name, camera in cell_file.contents.cameras.items()
        if camera.driver in _USB_IDS
        and not failed_subjects & {f"{camera.driver} library", f"{camera.driver} camera"}
    ]
    return [*diagnostics, *_check_cell(cell_file), _check_robot_state(cell_file)]


def reset_robot_state(path: Path) -> None:
    """Record that the robot of the cell file at `path` has an empty gripper and its wrist at zero yaw."""
    port = CellFile.from_path(path).contents.robot.port
    with lock_device(port):
        RobotStateFile(port).delete_record()


def _check_capture(cell_file: CellFile, name: str) -> Diagnostic:
    """Capture a frame, because a camera that is connected and accessible can still fail to open."""
    subject, config = f"cameras.{name}.device", cell_file.contents
    try:
        with open_camera(config.cameras[name], cell_file.path.parent, config.limits.timeout) as camera:
            camera.capture()
    except InputError as error:
        return Diagnostic(subject, "returns no frame", str(error), True)
    return Diagnostic(subject, "returns frames")


def _check_robot_state(cell_file: CellFile) -> Diagnostic:
    try:
        record = RobotStateFile(cell_file.contents.robot.port).read_record()
    except InputError as error:
        return Diagnostic("robot state", "unreadable", str(error), True)
    if record.pending_wrist_degrees is not None:
        fix = f"empty the gripper, turn the wrist to zero yaw, and {RESET_INSTRUCTION}"
        return Diagnostic("robot state", "wrist angle unknown", fix, True)
    wrist = f", wrist at {record.wrist_degrees}°" * bool(record.wrist_degrees)
    return Diagnostic("robot state", f"gripper {'closed' if record.is_gripper_closed else 'empty'}{wrist}")


def _check_camera(driver: str, is_required: bool) -> Diagnostic:
    vendor, products = _USB_IDS[driver]
    for device_directory in (
        path.parent for path in _USB_SYSFS_DIRECTORY.glob("*/idVendor") if path.read_text().strip() == vendor
    ):
        product, bus, device_number = (
            (device_directory / name).read_text().strip() for name in ("idProduct", "busnum", "devnum")
        )
        if product in products:
            device_node = f"/dev/bus/usb/{int(bus):03d}/{int(device_number):03d}"
            udev_fix = (
                f'put SUBSYSTEM=="usb", ATTR{{idVendor}}=="{vendor}", TAG+="uaccess" '
                f"in /etc/udev/rules.d/51-{driver}.rules, and plug it in again"
            )
            is_accessible = os.access(device_node, os.R_OK | os.W_OK)
            return Diagnostic(
                f"{driver} camera",
                device_node if is_accessible else f"no permission for {device_node}",
                "" if is_accessible else udev_fix,
                is_required,
            )
    return Diagnostic(
        f"{driver} camera",
        "not connected",
        "plug it in" + ", with its own power supply" * (driver == "kinect"),
        is_required,
    )


def _check_cell(cell_file: CellFile) -> Iterator[Diagnostic]:
    robot, tool = cell_file.contents.robot, cell_file.contents.tool
    ports = {"robot.port": robot.port} if robot.driver == "delta_x" else {}
    for key, port in (
        ports | ({"tool.gripper_port": tool.gripper_port} if tool.gripper == "robotiq" else {})
    ).items():
        available_ports = ", ".join(map(str, sorted(Path("/dev").glob("tty[AU][CS][MB]*")))) or "none"
        if not Path(port).exists():
            yield Diagnostic(
                key,
                f"{port} does not exist",
                f"plug it in, or set another port (available: {available_ports})",
                True,
            )
        elif not os.access(port, os.R_OK | os.W_OK):
            yield Diagnostic(
                key, f"no permission for {port}", "sudo usermod -aG dialout $USER, and log in again", True
            )
        else:
            yield Diagnostic(key, port)
    for name, camera in cell_file.contents.cameras.items():
        if camera.link != "world" and name != cell_file.camera_name:
            yield Diagnostic(f"cameras.{name}", f"on the {camera.link}, at its nominal pose")
            continue
        try:
            camera_cell_file = CellFile.from_path(cell_file.path, name)
            camera_cell_file.load_calibration()
            create_simulated_cell(camera_cell_file)
            yield Diagnostic(f"cameras.{name}", "calibrated")
        except (InputError, OSError) as error:
            yield Diagnostic(f"cameras.{name}", "not ready", str(error), True)
