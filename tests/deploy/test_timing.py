"""A server that tries to make a node late, and a node whose line is too slow for the others to wait."""

import json
import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from flwr.app import Message
from flwr.supercore.task_identity import TaskIdentity

import fedvox
from fedvox import FedvoxError
from fedvox.deploy.flower.grid import GridNodes
from fedvox.deploy.flower.messages import answering
from fedvox.deploy.node.clock import SpeakerClock, lasting
from fedvox.deploy.payload import pack
from fedvox.deploy.protocol import RoundRequest, Status
from fedvox.federated.client import Client
from fedvox.models.task import SpeechTask
from fedvox.privacy.secure_sum import shares
from tests.builders import read_rows, tiny_recipe
from tests.deploy.helpers import AT_NODES, DEADLINE, PLAIN, DishonestServer, ResidentCalls, attempts
from tests.deploy.test_rounds import tensors_of
from tests.pretrained import SEED_SHAPE, SEEDS

pytestmark = pytest.mark.slow


@pytest.fixture
def recipe(tmp_path):
    return tiny_recipe(tmp_path, **PLAIN, **AT_NODES)


def test_weights_that_decode_slowly_make_no_node_late(recipe, tmp_path, clock, monkeypatch):
    """Held-out speakers are decoded, and a Whisper that never ends its sentences takes far longer."""
    changes = SEED_SHAPE | {"init": SEEDS["whisper"](tmp_path / "seed"), "data.held_out": 0.6}
    changes |= {"privacy.sigma": None, "privacy.epsilon": 8, "rounds": 2}
    calls = ResidentCalls(recipe, changes, nodes=2)
    for state in calls.states:
        state.accept(state.accepted().policy, state.accepted().roster, epsilon=100)
    with calls:
        server, tick, seen = DishonestServer(calls, tmp_path / "run"), [0.0], []
        tensors = tensors_of(server.weights)
        embeddings = next(name for name in tensors if name.endswith("embed_tokens.weight"))
        norm = next(name for name in tensors if name.endswith("decoder.layer_norm.bias")).removesuffix("bias")
        end = json.loads((changes["init"] / "config.json").read_text())["eos_token_id"]

        def always(token):
            table = torch.zeros_like(tensors[embeddings])
            table[token] = 1
            changed = {f"{norm}weight": 0 * table[0], f"{norm}bias": 1 + table[token], embeddings: table}
            return pack(tensors | changed)

        def reading():
            clock.now += tick[0]
            return clock.now

        monkeypatch.setattr(shares, "add_noise", lambda *_: None)
        monkeypatch.setattr(clock, "monotonic", reading)  # Every tensor operation takes the same time.
        timing, clocks = SpeakerClock.timing, []
        monkeypatch.setattr(SpeakerClock, "timing", lambda self: clocks.append(self) or timing(self))
        tick[0] = 1e-6
        assert server.total(range(2), weights=always(end), scoring=True)[0] > 1  # The speakers are counted.
        # The node is as slow as it may be: its speakers just finish under weights that stop at once.
        tick[0] *= 0.9 * clocks[0].seconds / max(max(own.taken) for own in clocks)
        for number, token in enumerate([end, 5], 2):
            started = clock.now
            total = server.total(range(2), weights=always(token), scoring=True, round=number)
            seen.append((total[0] > 1, clock.now - started))
    assert [counted for counted, _ in seen] == [True, False]
    assert seen[0][1] == pytest.approx(seen[1][1], abs=20 * tick[0])
    assert not any(state.attempts().overruns for state in calls.states)


def test_a_speaker_whose_time_runs_out_counts_as_zero_and_changes_no_other(
    recipe, tmp_path, clock, monkeypatch
):
    monkeypatch.setattr(shares, "add_noise", lambda *_: None)
    with ResidentCalls(recipe) as calls:
        server, update, backward = (
            DishonestServer(calls, tmp_path / "run"),
            Client.update,
            SpeechTask.backward,
        )
        victim, training = min(row["speaker"] for row in read_rows(calls.configs[0]["manifest"])), []

        def endless(task, model, batch, rng):
            while training[-1] == victim:
                clock.sleep(0.1)
                backward(task, model, batch, rng)
            return backward(task, model, batch, rng)

        def failing(task, model, batch, rng):
            return 1 / 0 if training[-1] == victim else backward(task, model, batch, rng)

        monkeypatch.setattr(
            Client,
            "update",
            lambda self, user, w, _, **more: training.append(user) or update(self, user, w, 0),
        )
        totals, seconds = [], []
        for number, work in enumerate([endless, failing], 1):
            monkeypatch.setattr(SpeechTask, "backward", work)
            started = clock.now
            totals.append(server.total(range(3), round=number))
            seconds.append(clock.now - started)
    assert totals[0].any() and (totals[0] == totals[1]).all() and seconds[0] == pytest.approx(seconds[1])


def test_the_clock_is_read_inside_a_backward_pass(clock):
    layers, own_time = torch.ones(1, requires_grad=True), SpeakerClock(5)
    with pytest.raises(FedvoxError, match="not done in a speaker's 5 s"), own_time.timing():
        output = layers
        for _ in range(100):
            (output := output.sin()).register_hook(lambda _: clock.sleep(1))
        output.backward()
    assert own_time.taken == [6]


@pytest.mark.parametrize(("error", "seconds"), [(OSError, 60), (KeyboardInterrupt, 0)])
def test_a_fault_is_reported_at_the_deadline_and_the_operator_need_not_wait_for_it(clock, error, seconds):
    with pytest.raises(error), lasting(60, pytest.fail):
        raise error
    assert clock.now == seconds


@pytest.mark.parametrize("heard", [True, False], ids=["in time for the server", "after its timeout"])
def test_a_late_node_answers_no_more_and_neither_it_nor_the_server_states_an_epsilon(
    recipe, tmp_path, clock, monkeypatch, heard
):
    with ResidentCalls(recipe) as calls:
        answer, batch_of = calls.answer, SpeechTask.batch_of

        def stall_in_the_last_round(node, request, weights):
            stalls = (node, request.round) == (2, 2)
            work = lambda *given: clock.sleep(stalls * 2 * DEADLINE) or batch_of(*given)  # noqa: E731
            monkeypatch.setattr(SpeechTask, "batch_of", work)
            return answer(node, request, weights)

        calls.answer = stall_in_the_last_round
        calls.tamper = lambda reply, _: reply if heard or reply.status == Status.READY else None
        run = calls.train(calls.deployment.run().path)
        request, weights = next(sent for sent in calls.sent if sent[1])
        calls.stop(2)
        calls.start(2)
        assert answer(2, replace(request, run="f" * 16), weights)[0] == Status.LATE
    home, late = calls.states[2].path, fedvox.node.identity(home=calls.states[2].path)
    spent = fedvox.node.spent(home=home)
    assert (spent.epsilon, spent.epsilon_without_sampling, attempts(calls)) == (None, None, [3, 3, 3])
    assert (run.epsilon, run.privacy["late_nodes"]) == (None, [late]) and late[:12] in run.privacy["summary"]
    stated = {node["identity"]: node["epsilon"] for node in run.privacy["node_ledgers"]}
    assert stated.pop(late) is None and all(stated.values())
    assert fedvox.node.status(home=home).exit_code == fedvox.status(calls.deployment.path).exit_code == 2


def test_a_node_whose_line_cannot_carry_a_sum_is_left_out_before_anything_is_spent(recipe, tmp_path):
    with ResidentCalls(recipe) as calls:
        ask = calls.ask
        calls.ask = lambda *given: (
            reply for reply in ask(*given) if reply.node != 1 or len(reply.payload) < 10_000
        )
        run = calls.train(calls.deployment.run().path)
    assert attempts(calls) == [3, 0, 3] and run.privacy["voided_attempts"] == 0
    assert "node 1 cannot upload a sum" in fedvox.status(calls.deployment.path).last_fault["message"]


def test_a_node_that_is_always_ready_and_never_replies_voids_two_attempts(recipe, tmp_path):
    with ResidentCalls(recipe, {"rounds": 4}, tamper=lambda reply, _: reply.node and reply) as calls:
        run = calls.train(tmp_path / "run")
    assert attempts(calls) == [2, 4, 4] and run.privacy["voided_attempts"] == 2


def test_an_upload_that_never_ends_holds_up_no_other_reply():
    """Like Flower's, this grid does not return from `pull_messages` while one of the uploads goes on."""
    TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1
    sent, uploaded = {}, threading.Event()

    def push_messages(messages):
        for message in messages:
            message.metadata.__dict__["_message_id"] = name = f"to {message.metadata.dst_node_id}"
            sent[name] = message
        return list(sent)

    def pull_messages(names):
        if "to 2" in names:
            uploaded.wait(100)
        ready = answering(lambda *_: (Status.READY, b"sum"))
        return [Message(ready(sent[name].content), reply_to=sent[name]) for name in names]

    grid = SimpleNamespace(push_messages=push_messages, pull_messages=pull_messages)
    replies = GridNodes(grid, 3, 200).ask([2, 3, 4], RoundRequest(0, 1, "", "float32", ""), b"weights", 200)
    assert {next(replies).node, next(replies).node} == {3, 4}
    uploaded.set()
    assert [reply.node for reply in replies] == [2]
