import json
import runpy
from dataclasses import replace
from unittest import mock

import pytest
import torch
from dp_accounting import GaussianDpEvent
from dp_accounting.rdp import RdpAccountant
from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.supercore.task_identity import TaskIdentity
from safetensors.torch import load

import fedvox
from fedvox import FedvoxError
from fedvox.deploy import payload
from fedvox.deploy.flower.messages import answering, read_reply, request_content
from fedvox.deploy.protocol import PROTOCOL, VOTES, RoundRequest, Status
from fedvox.federated.client import Client
from fedvox.manifest.index import Manifest
from fedvox.runs.checkpoint import load_checkpoint
from fedvox.runs.folder import RunFolder
from fedvox.training.setup.seed_model import round_zero_model
from tests.builders import NOISELESS, read_rows, tiny_recipe, write_rows
from tests.deploy.helpers import Calls
from tests.pretrained import SEED_SHAPE, tiny_model
from tests.running import Stop, weights

pytestmark = pytest.mark.slow

# With SGD the model shows every change to a round's sum, and rounding does not grow.
SEEDED = {"privacy.noise_seed": 3, "rounds": 2, "cohort": 8, "server.optimizer": "sgd", "server.lr": 1}
SMALL = {"data.dev": None, "model.blocks": 1, "client.steps": 1}


@pytest.fixture
def recipe(tmp_path):
    return tiny_recipe(tmp_path, **SEEDED | SMALL)


def same(one, other):
    return torch.allclose(weights(one.path), weights(other.path), rtol=0, atol=1e-6)


def tensors_of(data):
    return load(payload._masked(data[:16], data[16:]))


def without(recipe, speakers, folder):
    """The simulation of the same population, in which these speakers contribute nothing."""
    rows = [row for row in read_rows(folder / "train.jsonl") if row["speaker"] not in speakers]
    return fedvox.train(recipe, {"data.train": write_rows(folder / "rest.jsonl", rows)}, out=folder / "rest")


def speakers_of(calls, node):
    return {row["speaker"] for row in read_rows(calls.configs[node]["manifest"])}


@pytest.mark.parametrize(
    "changes",
    [
        {"privacy.clipping": "dim", "privacy.quantile": 0.5, "server.average": 0.5},
        NOISELESS | {"privacy.noise_seed": None, "server.lr": 0.1},
    ],
)
def test_nodes_give_the_model_and_the_ledger_of_simulation(recipe, tmp_path, changes):
    simulated = fedvox.train(recipe, changes, out=tmp_path / "simulated")
    deployed = Calls(recipe, changes).train(tmp_path / "deployed")
    assert same(deployed, simulated)
    for key in ("epsilon", "ledger", "adaptive_clip"):
        assert deployed.privacy[key] == simulated.privacy[key]
    assert "loss" not in deployed.metrics[-1]


def test_only_trainable_parameters_travel_and_a_node_with_another_seed_is_found_first(recipe, tmp_path):
    changes = SEED_SHAPE | {"init": tiny_model(tmp_path / "seed"), "model.train": "head"}
    calls = Calls(recipe, changes)
    calls.configs[1]["seed"] = str(tiny_model(tmp_path / "other", seed=1))
    with pytest.raises(FedvoxError, match=r"Round 1 was not begun: node 1 does not have the server's seed"):
        calls.train(tmp_path / "deployed")
    del calls.configs[1]["seed"]
    assert same(calls.train(tmp_path / "deployed"), fedvox.train(recipe, changes, out=tmp_path / "simulated"))
    assert set(tensors_of(calls.sent[-1][1])) == {"lm_head.weight", "lm_head.bias"}
    assert set(tensors_of(calls.replies[-1].payload)) == {"lm_head.weight", "lm_head.bias", VOTES}


def test_with_secret_keys_replies_look_alike_and_nodes_draw_without_the_runs_key(
    recipe, tmp_path, monkeypatch
):
    trained, update = [], Client.update
    monkeypatch.setattr(
        Client, "update", lambda self, *rest, **more: trained.append(rest[0]) or update(self, *rest, **more)
    )
    calls = Calls(recipe, {"privacy.noise_seed": None, "cohort": 2, "rounds": 16})
    run = calls.train(tmp_path / "run")
    assert run.privacy["secure"] and 8 <= len(trained) <= 64  # 32 are expected
    empty = [not any(map(torch.any, tensors_of(reply.payload).values())) for reply in calls.replies]
    assert sum(empty) > 1 and not all(empty)
    assert len({len(reply.payload) for reply in calls.replies}) == 1
    assert len({reply.payload[-64:] for reply in calls.replies}) == len(
        calls.replies
    )  # Flower skips repeats.

    request, sent = calls.sent[-1]
    cohorts = set()
    for _ in range(6):  # The same request again draws another cohort, so the request cannot determine it.
        trained.clear()
        list(calls.ask([0, 1, 2], request, sent))
        cohorts.add(tuple(trained))
    assert len(cohorts) > 1


def test_a_speaker_who_fails_counts_as_zero_and_leaves_the_nodes_others_alone(recipe, tmp_path):
    calls = Calls(recipe)
    rows = read_rows(calls.configs[0]["manifest"])
    (tmp_path / "broken.wav").write_bytes(b"no audio")
    victim = rows[0]["speaker"]
    broken = [row | {"audio_filepath": "broken.wav"} if row["speaker"] == victim else row for row in rows]
    write_rows(calls.configs[0]["manifest"], broken)
    run = calls.train(tmp_path / "run")
    assert same(run, without(recipe, {victim}, tmp_path))
    assert not same(run, fedvox.train(recipe, out=tmp_path / "all"))


def changed(change):
    def tamper(reply):
        tensors = tensors_of(reply.payload)
        change(tensors)
        return replace(reply, payload=payload.pack(tensors))

    return tamper


BAD_REPLIES = {
    "lost": lambda reply: None,
    "fault": lambda reply: replace(reply, status=Status.MODEL),
    "garbage": lambda reply: replace(reply, payload=reply.payload[:500]),
    "huge": lambda reply: replace(reply, payload=reply.payload * 9),
    "name": changed(lambda tensors: tensors.update(extra=torch.ones(1))),
    "shape": changed(lambda tensors: tensors.update({"output.weight": tensors["output.weight"].T})),
    "type": changed(lambda tensors: tensors.update({"norm.bias": tensors["norm.bias"].double()})),
    "nan": changed(lambda tensors: tensors["output.bias"].fill_(torch.nan)),
}


def test_a_bad_reply_counts_as_zero_and_the_round_is_noised_and_counted(tmp_path):
    faults = list(BAD_REPLIES.values())  # one in each round
    recipe = tiny_recipe(tmp_path, **SEEDED | SMALL | {"rounds": len(faults)})
    calls = Calls(
        recipe, tamper=lambda reply, request: faults[request.round](reply) if reply.node == 1 else reply
    )
    run, expected = calls.train(tmp_path / "run"), without(recipe, speakers_of(calls, 1), tmp_path)
    assert same(run, expected) and run.epsilon == expected.epsilon
    assert [row["counted"] for row in read_rows(RunFolder(run.path).traffic)] == [2] * len(faults)


def test_a_node_that_missed_a_round_counts_again_in_the_next(recipe, tmp_path):
    calls = Calls(
        recipe, tamper=lambda reply, request: None if (reply.node, request.round) == (0, 0) else reply
    )
    assert [row["counted"] for row in read_rows(RunFolder(calls.train(tmp_path / "run").path).traffic)] == [
        2,
        3,
    ]


def test_an_overlong_sum_moves_the_model_no_further_than_a_nodes_speakers_could(recipe, tmp_path):
    huge = changed(lambda tensors: tensors["output.bias"].fill_(3e38))
    zero = changed(lambda tensors: [each.zero_() for each in tensors.values()])
    runs = [
        Calls(recipe, {"rounds": 1}, 1, tamper).train(tmp_path / name, node_speakers=5)
        for name, tamper in [
            ("huge", lambda reply, request: huge(reply)),
            ("none", lambda reply, request: zero(reply)),
        ]
    ]
    assert (weights(runs[0].path) - weights(runs[1].path)).norm() == pytest.approx(5 * 0.01 / 8, rel=1e-3)


def test_a_round_is_in_the_checkpoints_ledger_before_its_model_is_sent(recipe, tmp_path):
    def stop_in_the_third(reply, request):
        assert load_checkpoint(RunFolder(tmp_path / "run")).state.spent.ledger.rounds == request.round
        if request.round == 2:
            raise Stop
        return reply

    changes = {"rounds": 3, "evaluate_every": 100}
    with pytest.raises(Stop):
        Calls(recipe, changes, tamper=stop_in_the_third).train(tmp_path / "run")
    again = Calls(recipe, changes)
    assert same(again.train(tmp_path / "run"), fedvox.train(recipe, changes, out=tmp_path / "simulated"))
    assert [request.round for request, sent in again.sent if sent] == [2]


def test_a_round_in_which_most_nodes_fail_is_not_released_and_the_run_resumes(recipe, tmp_path):
    def lose_two_nodes(reply, request):
        return None if request.round == 1 and reply.node else reply

    with pytest.raises(FedvoxError, match=r"Round 2 was not released.* 2 of 3 nodes failed: node 1 gave no"):
        Calls(recipe, tamper=lose_two_nodes).train(tmp_path / "run")
    assert RunFolder(tmp_path / "run").statement()["rounds"] == 1
    assert same(Calls(recipe).train(tmp_path / "run"), fedvox.train(recipe, out=tmp_path / "simulated"))


@pytest.mark.parametrize(("nodes", "cohort"), [(3, 8), (12, 1)], ids=["large nodes", "a speaker a node"])
def test_nodes_whose_audio_is_lost_part_way_stop_the_run(recipe, tmp_path, nodes, cohort):
    def lose_the_audio(reply, request):
        rows = read_rows(path := calls.configs[reply.node]["manifest"])
        write_rows(path, [row | {"audio_filepath": "gone.wav"} for row in rows])
        return reply

    calls = Calls(recipe, {"cohort": cohort}, nodes, lose_the_audio)
    with pytest.raises(FedvoxError, match=r"Round 2 was not released.* most of its updates fail"):
        calls.train(tmp_path / "run")


TOO_LONG = [{"duration": 601}, {"text": "ab " * 17_000}]


@pytest.mark.parametrize(
    ("nodes", "faults"),
    [(3, [*TOO_LONG, {"duration": -1}, {"text": None}, {"speaker": None}]), (12, TOO_LONG)],
    ids=["large nodes", "a speaker a node"],
)
def test_a_speakers_bad_rows_cost_that_speakers_update_and_no_more(tmp_path, nodes, faults):
    recipe = tiny_recipe(tmp_path, **SEEDED | SMALL | {"rounds": 1, "cohort": 12})
    calls = Calls(recipe, nodes=nodes)
    victims = dict(zip(Manifest(tmp_path / "train.jsonl").speakers, faults, strict=False))
    for path in (config["manifest"] for config in calls.configs):
        write_rows(path, [row | victims.get(row["speaker"], {}) for row in read_rows(path)])
    assert same(calls.train(tmp_path / "run"), without(recipe, victims, tmp_path))


def test_a_node_that_joins_late_is_checked_before_it_takes_part(recipe, tmp_path):
    calls = Calls(recipe, {"rounds": 4})
    calls.online = lambda fewest, patient=False: [0, 1, 2, *range(3, 3 + 2 * (len(calls.replies) > 3))]
    calls.configs += [calls.configs[0], {"manifest": "nowhere.jsonl"}]
    calls.train(tmp_path / "run")
    rounds, checks = ([nodes for nodes, train in calls.asked if train == kind] for kind in (True, False))
    assert rounds == [[0, 1, 2]] * 2 + [[0, 1, 2, 3]] * 2
    assert checks == [[0, 1, 2], [3, 4], [4]]


REQUEST = RoundRequest(0, 0.01, "frozen", "float32", "computation")


def status_of(content):
    """That of the reply of a node that is ready for any request it can read."""
    return read_reply(answering(lambda *_: (Status.READY, b""))(content))[0]


def test_another_protocol_is_found_before_anything_else_is_read():
    assert status_of(request_content(REQUEST, None)) == Status.READY
    for settings in ({"version": PROTOCOL + 1, "a new field": 1}, {"status": 0}):
        other = RecordDict({"settings": ConfigRecord(settings)})
        assert status_of(other) == read_reply(other)[0] == Status.VERSION


def test_a_node_refuses_a_request_with_a_field_that_it_does_not_know():
    content = request_content(REQUEST, None)
    settings = content.config_records["settings"]
    settings["request"] = json.dumps(json.loads(settings["request"]) | {"a new field": 1}).encode()
    assert status_of(content) == Status.ATTEMPT


def test_a_node_whose_code_builds_other_trainable_layers_is_found_before_round_1(recipe, tmp_path):
    calls, build = Calls(recipe), round_zero_model

    def with_another_layer(*arguments):
        model, digest = build(*arguments)
        model.gain = torch.nn.Parameter(torch.ones(1))
        return model, digest

    with (
        mock.patch("fedvox.deploy.node.local.round_zero_model", with_another_layer),
        pytest.raises(FedvoxError, match=r"Round 1 was not begun: node 0 has .* other trainable layers"),
    ):
        calls.train(tmp_path / "run")


def test_a_supernode_declines_and_the_server_names_the_command_to_run(recipe, tmp_path):
    fedvox.deploy(recipe, {"privacy.noise_at": "server"}, out=tmp_path / "deployment", nodes=1)
    app, calls = runpy.run_path(str(tmp_path / "deployment/app/app.py"))["client"], Calls(recipe, nodes=1)
    TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1
    context = Context(run_id=1, node_id=2, node_config={}, state=RecordDict(), run_config={})
    calls.answer = lambda node, *request: read_reply(
        app(Message(request_content(*request), 2, "query"), context).content
    )
    with (
        mock.patch("fedvox.deploy.flower.apps._log_to_console"),
        pytest.raises(FedvoxError, match=r"Round 1 was not begun: node 0 runs .* `fedvox node start`"),
    ):
        calls.train(tmp_path / "run")


@pytest.mark.parametrize("change", [{"text": "да нет", "lang": "ru"}, {"audio_filepath": "gone.wav"}])
def test_a_node_whose_data_cannot_be_learnt_is_found_before_any_budget_is_spent(recipe, tmp_path, change):
    calls = Calls(recipe)
    write_rows(
        calls.configs[2]["manifest"], [row | change for row in read_rows(calls.configs[2]["manifest"])]
    )
    with pytest.raises(FedvoxError, match="Round 1 was not begun: node 2 has no manifest that it can use"):
        calls.train(tmp_path / "run")


def test_a_deployed_seeds_speakers_do_not_pass_for_checked(recipe, tmp_path):
    seed = Calls(recipe).train(tmp_path / "seed")
    later = fedvox.train(recipe, {"init": seed.path}, out=tmp_path / "later")
    assert later.privacy["lineage"]["seed_overlap"] == "not checked" and later.epsilon > seed.epsilon


def test_a_speakers_work_is_capped(recipe, tmp_path, monkeypatch):
    steps, descend = [], Client._descend
    monkeypatch.setattr(Client, "_descend", lambda *arguments: steps.append(1) or descend(*arguments))
    one = write_rows(tmp_path / "one.jsonl", read_rows(tmp_path / "train.jsonl")[:1])
    changes = {"data.train": one, "privacy.population": 1, "cohort": 1, "rounds": 1, "client.epochs": 5000}
    Calls(recipe, changes | {"client.steps": None}, nodes=1).train(tmp_path / "run")
    assert len(steps) == 100


def test_the_statement_gives_the_epsilon_without_sampling(recipe, tmp_path):
    run = Calls(recipe, {"cohort": 4}).train(tmp_path / "run")
    reference = RdpAccountant().compose(GaussianDpEvent(0.25 * 4), 2).get_epsilon(1e-3)
    stored = json.loads((run.path / "privacy.json").read_text())
    assert stored["epsilon_without_sampling"] == pytest.approx(reference, rel=0.01)
    assert stored["epsilon"] < 0.8 * reference
    assert "The server is trusted (privacy.noise_at=server)" in stored["summary"]
