"""Several devices and several processes give the results of one."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import sharded_job
from numpy.testing import assert_allclose
from reference import closed_form

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def on_one_device():
    return sharded_job.results(sharded_job.LOGS, None)


def run(*argument_lists):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    with ExitStack() as stack:
        jobs = []
        for arguments in argument_lists:
            command = [sys.executable, sharded_job.__file__, *map(str, arguments)]
            jobs.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment))
            stack.callback(jobs[-1].kill)
        outputs = [job.communicate(timeout=400)[0] for job in jobs]
    assert [job.returncode for job in jobs] == [0] * len(jobs)
    return [
        json.loads(next(line for line in output.splitlines() if line.startswith("{"))) for output in outputs
    ]


def test_four_devices(on_one_device):
    (report,) = run([])
    assert_allclose(report["fit"], on_one_device, rtol=1e-9)
    assert_allclose(report["within"], [on_one_device] * 4, rtol=1e-9)
    value = closed_form(sharded_job.ROWS, sharded_job.FEATURES, sharded_job.POLICY, 0.9, sharded_job.START)[0]
    assert_allclose(report["core"]["values"], [value] * 4, rtol=1e-10)
    # Each device keeps its own rows and policies; only sums travel.
    assert (report["core"]["shard"], report["core"]["uses"]) == (1, ["all-reduce"])


def test_two_processes_with_uneven_shards(on_one_device):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    for report in run([port, 0], [port, 1]):
        assert_allclose(report["fit"], on_one_device, rtol=1e-9)
        assert_allclose(report["within"], [on_one_device] * 4, rtol=1e-9)
        assert "process 1" in report["error"] and "'reward'" in report["error"]
