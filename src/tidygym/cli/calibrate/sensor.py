"""`tidygym calibrate sensor`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tyro.conf import Positional

from tidygym.cli.report import CommandArgs, Report
from tidygym.errors import InputError


@dataclass(frozen=True)
class Args(CommandArgs):
    """Fit the simulated sensor's noise to a recording of a plane, ideally captured at several distances."""

    recording: Positional[Path]
    out: Path = Path("sensor.json")
    """Output sensor file. Use it as a camera's `sensor` in a cell file, or as the `camera` argument of gym.make."""
    start: Literal["kinect_v1", "xtion", "sr305"] = "kinect_v1"
    """Preset that supplies the baseline, range and quantisation."""

    @property
    def output_files(self) -> dict[str, Path | None]:
        return {"out": self.out}


def run(args: Args) -> Report:
    from tidygym.render.sensor import SENSORS
    from tidygym.render.sensor_files import write_sensor
    from tidygym.sim2real.cameras.recording import Recording
    from tidygym.sim2real.sensor_fit import fit_sensor

    if args.out.exists():
        raise InputError(f"{args.out} exists already; pass a different --out")
    fit = fit_sensor(Recording(args.recording), SENSORS[args.start])
    write_sensor(args.out, fit.sensor)
    rows = [
        (f"{distance:.2f}", f"{1000 * recorded:.2f}", f"{1000 * simulated:.2f}")
        for distance, recorded, simulated in fit.noise_table
    ]
    header = ("distance (m)", "recorded noise (mm)", "simulated (mm)")
    return Report(
        {"noise": fit.noise_table.tolist(), "sensor": str(args.out)}, rows, header, [f"Sensor: {args.out}"]
    )
