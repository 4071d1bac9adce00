"""Ray driver for test_generation.py, which runs it inside its network namespace: ray_driver.py CHECK ADDRESS."""

import os
import sys
from pathlib import Path

import ray

from tidygym.io.parallel import run_jobs


def check_caller_session_stays_open(address):
    ray.init(address)
    assert len(ray.nodes()) == 2
    job_id, reference = ray.get_runtime_context().get_job_id(), ray.put(-7)
    assert list(run_jobs(abs, [-1, -2], ray_address=address)) == [1, 2]
    assert ray.is_initialized()  # checked first, since any other Ray call would open a new session
    assert ray.get_runtime_context().get_job_id() == job_id
    assert ray.get(ray.remote(lambda value: abs(value)).remote(reference), timeout=60) == 7


def describe_worker(_):
    return sys.executable, dict(ray.get_runtime_context().runtime_env)


def check_uv_run_does_not_affect_workers(address):
    parent_command = Path(f"/proc/{os.getppid()}/cmdline").read_text().split("\0")
    assert (Path(parent_command[0]).name, parent_command[1]) == ("uv", "run"), parent_command
    workers = list(run_jobs(describe_worker, range(4), ray_address=address))
    assert len(workers) == 4 and not ray.is_initialized()
    for executable, runtime_env in workers:
        assert not runtime_env.keys() & {"working_dir", "py_executable"}, runtime_env
        # python and python3 are links to one interpreter, and their directory identifies the environment.
        assert Path(executable).parent == Path(sys.executable).parent, executable
        assert Path(executable).samefile(sys.executable), executable


if __name__ == "__main__":
    checks = {
        "caller-session": check_caller_session_stays_open,
        "uv-run": check_uv_run_does_not_affect_workers,
    }
    checks[sys.argv[1]](sys.argv[2])
