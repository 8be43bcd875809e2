import subprocess
import sys

STUCK_LEADER = """
import time
from fedvox.training.processes.child import Child
from fedvox.training.processes.followers import exit_if_follower_dies
from tests.training.processes.test_child import Counter
worker = Child(Counter)
worker.call("fail", error="The disk is full.")
with exit_if_follower_dies([worker], grace=0.1):
    time.sleep(100)
"""


def test_a_leader_that_is_stuck_waiting_for_a_dead_worker_ends_with_its_reason():
    result = subprocess.run([sys.executable, "-c", STUCK_LEADER], capture_output=True, text=True, timeout=90)
    assert (result.returncode, result.stderr) == (1, "Error: The disk is full.\n")
