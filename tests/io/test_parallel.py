import os
import signal
import subprocess
import sys
import tempfile

import pytest

from tidygym import TELEMETRY_OPT_OUTS
from tidygym.io.parallel import run_jobs


def test_worker_killed_while_returning_a_large_result_is_retried(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    crash_marker = tmp_path / "crashed"

    def create_result(index):
        class KillOnPickle:
            def __reduce__(self):
                if index == 1 and not crash_marker.exists():
                    crash_marker.touch()
                    os.kill(os.getpid(), signal.SIGKILL)
                return int, (index,)

        return bytes(1_000_000), KillOnPickle()

    assert [index for _, index in run_jobs(create_result, range(4), 2)] == [0, 1, 2, 3]
    assert crash_marker.exists() and not list(tmp_path.glob("tidygym-*"))


@pytest.mark.parametrize("user_settings", [{}, {"ORT_DISABLE_TELEMETRY": "0"}])
def test_workers_disable_telemetry_unless_the_user_enables_it(user_settings):
    names = ["ORT_DISABLE_TELEMETRY", "RAY_USAGE_STATS_ENABLED", "HF_HUB_DISABLE_TELEMETRY"]
    code = f"import os; from tidygym.io.parallel import run_jobs; print(*run_jobs(os.getenv, {names}, 2))"
    environment = {name: value for name, value in os.environ.items() if name not in TELEMETRY_OPT_OUTS}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment | user_settings, text=True)
    assert output.split() == ["0" if user_settings else "1", "0", "1"]
