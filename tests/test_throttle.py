from fedvox.throttle import Throttle


def test_a_throttle_counts_from_when_it_was_last_due_and_saves_nothing_up(monkeypatch):
    clock = iter([100, 105, 110, 119, 120, 175, 176, 185])
    monkeypatch.setattr("fedvox.throttle.monotonic", lambda: next(clock))
    throttle = Throttle(10)
    assert [throttle.due() for _ in range(7)] == [False, True, False, True, True, False, True]
