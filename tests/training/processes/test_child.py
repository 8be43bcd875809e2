import logging
import os
from contextlib import closing

from fedvox.errors import FedvoxError
from fedvox.training.processes.child import Child


class Counter:
    total = 0

    def add(self, number):
        print("not a reply")
        self.total += number
        logging.getLogger("fedvox").warning(str(self.total))

    def fail(self, error):
        raise FedvoxError(error)

    def die(self):
        os._exit(7)


def test_a_child_keeps_its_object_between_calls_and_ends_after_one_that_fails():
    with closing(Child(Counter)) as child:
        for number in (2, 3, "a bug", 4):
            child.call("add", number=number)
        first, second, bug, last = (child.outcome() for _ in range(4))
    assert (first.error, first.warnings, second.warnings) == (None, ["2"], ["5"])
    assert bug.error.startswith("TypeError") and "self.total += number" in bug.traceback and last.died


def test_a_users_mistake_has_no_traceback_and_a_death_has_its_status():
    with closing(Child(Counter)) as failing, closing(Child(Counter)) as dying:
        failing.call("fail", error="No such file.")
        dying.call("die")
        mistake = failing.outcome()
        assert (mistake.error, mistake.traceback) == ("No such file.", "")
        assert "status 7" in dying.outcome().error
