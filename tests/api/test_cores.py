"""A simulation on several cores gives what it gives on one."""

import os
import subprocess
import sys
import threading

import numpy as np
import psutil
import pytest
import tomli_w
import torch
from support import cohorts

import confide
from confide.federation.watcher import Watcher

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


class Workers(Watcher):
    """Sees the processes that run beside this one, and may end them."""

    def __init__(self, *, kill=False):
        self.others, self.seen, self.kill = set(psutil.Process().children()), set(), kill

    def now(self):
        return set(psutil.Process().children()) - self.others

    def round_finished(self, figures, rounds):
        self.seen |= self.now()
        for worker in self.seen if self.kill else ():
            worker.kill()


@pytest.fixture
def three_threads(monkeypatch):
    # Earlier tests may have left idle threads behind.
    running, earlier = threading.enumerate, set(threading.enumerate()) - {threading.current_thread()}
    monkeypatch.setattr(threading, "enumerate", lambda: [each for each in running() if each not in earlier])
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: False)
    torch.set_num_threads(3)
    yield
    assert torch.get_num_threads() == 3
    torch.set_num_threads(1)


@pytest.mark.parametrize("method", ["fedsgd", "fedavg", "fedasync"])
def test_the_number_of_processes_changes_nothing(method, request):
    study, sites = cohorts.study(training={"method": method, "rounds": 3}), cohorts.sites(4, 300)
    one = confide.simulate(study, sites, seed=1, watcher=(alone := Workers()))
    request.getfixturevalue("three_threads")
    three = confide.simulate(study, sites, seed=1, watcher=(workers := Workers()))
    assert (len(alone.seen), len(workers.seen), len(workers.now())) == (0, 2, 0)
    assert np.array_equal(one.model.weights, three.model.weights)
    assert one.metrics == three.metrics


@pytest.mark.parametrize("hazard", ["thread", "GPU"])
def test_nothing_is_forked_beside_another_thread_or_a_gpu(hazard, three_threads, monkeypatch, request):
    if hazard == "thread":
        (timer := threading.Timer(600, print)).start()
        request.addfinalizer(timer.cancel)
    else:
        monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    confide.simulate(
        cohorts.study(training={"rounds": 2}), cohorts.sites(3, 300), watcher=(workers := Workers())
    )
    assert not workers.seen


def test_a_killed_process_stops_the_simulation_with_its_cause(three_threads):
    with pytest.raises(confide.RunError, match="was killed"):
        confide.simulate(cohorts.study(), cohorts.sites(3, 300), watcher=(workers := Workers(kill=True)))
    assert not workers.now()


def test_the_command_reads_ahead_to_the_same_model_and_the_same_errors(tmp_path):
    study, files = tmp_path / "study.toml", [tmp_path / f"{name}.csv" for name in "abc"]
    study.write_text(tomli_w.dumps(cohorts.DOCUMENT))
    for file, table in zip(files, cohorts.sites(3, 300), strict=True):
        table.write_csv(file)

    def command():
        arguments = ["-m", "confide", "simulate", study, *files, "--seed", "1", "--out", tmp_path / "out"]
        environment = os.environ | {"OMP_NUM_THREADS": "2"}
        return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=environment)

    assert command().returncode == 0
    expected = confide.simulate(study, files, seed=1)
    assert np.array_equal(confide.load(tmp_path / "out").model.weights, expected.model.weights)

    files[1].write_text("id,age\n1,50\n")
    with pytest.raises(confide.ConfideError) as error:
        confide.simulate(study, files)
    failed = command()
    assert (failed.returncode, failed.stderr) == (2, f"confide: {error.value}\n")
