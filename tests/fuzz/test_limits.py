import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
def test_inputs_past_the_limits_are_refused_under_caps_on_memory_and_time(tmp_path):
    # Each thread reserves addresses, so their number must not follow the computer's cores.
    threads = {"POLARS_MAX_THREADS": "2", "MALLOC_ARENA_MAX": "2"}
    paths = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    ran = subprocess.run(
        [sys.executable, "-m", "fuzz.past_limits", tmp_path],
        env=os.environ | threads | {"PYTHONPATH": paths},
        capture_output=True,
        encoding="utf-8",
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    outcomes = ran.stdout.splitlines()
    assert outcomes and [line for line in outcomes if not line.endswith(": refused")] == []
