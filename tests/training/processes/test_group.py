import subprocess
import sys

import pytest
from torch import distributed

from fedvox.training.processes.group import leave_after_failure

STUCK = """
import time
from torch import distributed
from fedvox.errors import FedvoxError
from fedvox.training.processes.group import leave_after_failure
distributed.distributed_c10d._abort_process_group = lambda: time.sleep(100)
leave_after_failure("nccl", FedvoxError("The disk is full."), grace=0.1)
"""


def test_a_worker_that_cannot_leave_its_group_ends_with_the_cause():
    result = subprocess.run([sys.executable, "-c", STUCK], capture_output=True, text=True, timeout=90)
    assert (result.returncode, result.stderr) == (1, "Error: The disk is full.\n")


@pytest.mark.parametrize("way", ["gloo", "nccl"])
def test_each_way_of_leaving_frees_the_process_for_another_run(way, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    leave_after_failure(way, ValueError())
    assert not distributed.is_initialized()
