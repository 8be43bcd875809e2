"""Nodes that add the noise and mask their sums, with an honest server and with a dishonest one."""

import json
import shutil
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from scipy.stats import chisquare

import fedvox
from fedvox import FedvoxError
from fedvox.deploy.node.resident import resident_node
from fedvox.deploy.payload import pack
from fedvox.deploy.policy import PrivacyPolicy
from fedvox.deploy.protocol import Readiness, Status
from fedvox.privacy.people.ledger import PeopleLedger
from fedvox.privacy.secure_sum import shares
from fedvox.privacy.secure_sum.masks import Masker, signed_member
from fedvox.reports.pages import write_run_reports
from tests.builders import read_rows, tiny_recipe, write_rows
from tests.deploy.helpers import AT_NODES, DEADLINE, PLAIN, DishonestServer, ResidentCalls, attempts
from tests.deploy.test_rounds import tensors_of
from tests.pretrained import SEED_SHAPE
from tests.running import weights

pytestmark = pytest.mark.slow

Z = 0.25 * 12


@pytest.fixture
def recipe(tmp_path):
    return tiny_recipe(tmp_path, **PLAIN, **AT_NODES)


def without_noise(monkeypatch):
    monkeypatch.setattr(shares, "add_noise", lambda *_: None)
    monkeypatch.setattr("fedvox.privacy.gaussian.add_noise", lambda *_: None)


@pytest.fixture
def server(recipe, tmp_path):
    with ResidentCalls(recipe, {"privacy.quantile": 0.5}) as calls:
        yield DishonestServer(calls, tmp_path / "run")


def test_without_the_noise_the_total_is_simulations_sum_to_within_rounding(
    recipe, tmp_path, monkeypatch, pretrained_seed
):
    without_noise(monkeypatch)
    changes = SEED_SHAPE | {"init": pretrained_seed, "model.train": "biases", "model.layer_drop": 0}
    changes |= {"privacy.quantile": 0.5, "privacy.clipping": "dim", "rounds": 2}
    simulated = fedvox.train(recipe, changes, out=tmp_path / "simulated")
    with ResidentCalls(recipe, changes) as calls:
        deployed = calls.train(tmp_path / "deployed")
    torch.testing.assert_close(weights(deployed.path), weights(simulated.path), rtol=0, atol=1e-7)
    assert (
        weights(deployed.path)
        - weights(fedvox.train(recipe, changes | {"server.lr": 1e-9}, out=tmp_path / "seed").path)
    ).abs().max() > 1e-4
    assert deployed.epsilon == simulated.epsilon
    assert deployed.privacy["adaptive_clip"] == pytest.approx(simulated.privacy["adaptive_clip"], rel=1e-5)


@pytest.mark.parametrize(("nodes", "colluders"), [(3, 1), (4, 2)])
def test_a_deployed_and_a_simulated_run_have_the_stated_noise(
    recipe, tmp_path, monkeypatch, nodes, colluders
):
    changes = {"rounds": 1, "privacy.colluders": colluders, "privacy.nodes": nodes}
    simulated = fedvox.train(recipe, changes, out=tmp_path / "simulated")
    with ResidentCalls(recipe, changes, nodes) as calls:
        deployed = calls.train(tmp_path / "deployed")
    without_noise(monkeypatch)
    exact = weights(fedvox.train(recipe, changes, out=tmp_path / "exact").path)
    stated = Z * 0.01 / 12 * (nodes / (nodes - colluders)) ** 0.5
    for run in (simulated, deployed):
        assert (weights(run.path) - exact).std().item() == pytest.approx(stated, rel=0.025)


def test_one_reply_is_uniform_and_so_is_the_sum_of_all_but_one(server):
    words = [np.frombuffer(server.send(node)[1], "<u4") for node in range(3)]
    for part in (*words, words[0] + words[1]):
        assert chisquare(np.bincount(part.view(np.uint8), minlength=256)).pvalue > 1e-6
    assert chisquare(np.bincount(sum(words).view(np.uint8), minlength=256)).pvalue < 1e-6


def test_the_statement_and_the_report_say_who_is_trusted_and_what_the_ledgers_spent(recipe, tmp_path):
    with ResidentCalls(recipe, {"cohort": 6}) as calls:
        run = calls.train(tmp_path / "run")
    stated, spent = run.privacy, fedvox.node.spent(home=calls.states[0].path)
    assert (stated["noise_at"], stated["colluders"], stated["voided_attempts"]) == ("nodes", 1, 0)
    assert "The server is not trusted" in stated["trusted"] and "no outside review" in stated["trusted"]
    identities = sorted(fedvox.node.identity(home=state.path) for state in calls.states)
    assert stated["node_ledgers"] == [
        {"identity": each, "epsilon": run.epsilon, "attempts": 3} for each in identities
    ]
    assert (spent.epsilon, spent.epsilon_without_sampling) == (
        run.epsilon,
        stated["epsilon_without_sampling"],
    )
    assert run.epsilon <= spent.pinned_epsilon < 1.01 * run.epsilon < spent.epsilon_without_sampling
    write_run_reports(run.path)
    page = (run.path / "report.html").read_text()
    assert all(
        text in page for text in ("is not trusted", "1 may collude", identities[2][:12], "Without sampling")
    )


def test_a_lost_node_voids_the_attempt_which_is_counted_and_the_run_goes_on(recipe, tmp_path):
    def kill_a_node(reply, request):
        return calls.stop(2) if (reply.node, request.round) == (2, 1) else reply

    with ResidentCalls(recipe, tamper=kill_a_node) as calls:
        run = calls.train(tmp_path / "run")
    assert [len(request.members) for request, sent in calls.sent if sent] == [3, 3, 2]
    assert attempts(calls) == [3, 3, 2] and run.privacy["voided_attempts"] == 1
    assert "took no step: 1 of 3." in run.privacy["summary"]
    assert run.epsilon == fedvox.train(recipe, out=tmp_path / "simulated").epsilon
    assert sorted(each["attempts"] for each in run.privacy["node_ledgers"]) == [2, 3, 3]
    first, voided, last = (tensors_of(sent)["output.bias"] for _, sent in calls.sent if sent)
    assert voided.equal(last) and not voided.equal(first)  # The voided attempt took no step.


def test_a_node_whose_manifest_is_edited_leaves_the_run_and_voids_nothing(recipe, tmp_path):
    with ResidentCalls(recipe) as calls:
        manifest = calls.configs[2]["manifest"]

        def edit(reply, request):
            if reply.node == 2:
                write_rows(manifest, read_rows(manifest)[1:])
            return reply

        calls.tamper = edit
        run = calls.train(tmp_path / "run")
    assert attempts(calls) == [3, 3, 1] and run.privacy["voided_attempts"] == 0


def garble(reply, request):
    return replace(reply, payload=reply.payload[::-1]) if reply.node == 0 else reply


def test_a_run_whose_every_attempt_was_voided_fails_and_has_no_model(recipe, tmp_path):
    with ResidentCalls(recipe, {"rounds": 2}, tamper=garble) as calls:
        for _ in range(2):
            with pytest.raises(FedvoxError, match="Every attempt was voided"):
                calls.train(calls.deployment.run().path)
    assert attempts(calls) == [2, 2, 2] and not calls.deployment.run().model.exists()
    assert fedvox.status(calls.deployment.path).exit_code == 2


def test_replies_that_do_not_add_up_are_voided_and_three_such_attempts_stop_the_run(recipe, tmp_path):
    with (
        ResidentCalls(recipe, {"rounds": 9}, tamper=garble) as calls,
        pytest.raises(FedvoxError, match="last 3 attempts were voided"),
    ):
        calls.train(tmp_path / "run")
    assert attempts(calls) == [3, 3, 3]
    with pytest.raises(FedvoxError, match=r"stopped itself.*delete .*halted"):  # A service would restart it.
        fedvox.serve(calls.deployment.path)


def test_a_server_restored_from_a_backup_counts_the_attempts_that_the_nodes_have_answered(server, tmp_path):
    server.total(range(3))
    run = server.calls.train(tmp_path / "run")
    assert attempts(server.calls) == [3, 3, 3] and run.privacy["voided_attempts"] == 1


def test_a_restarted_or_restored_node_never_repeats_a_mask(server, tmp_path, monkeypatch):
    without_noise(monkeypatch)
    calls, home = server.calls, server.calls.states[0].path
    backup, before = shutil.copytree(home, tmp_path / "backup"), server.send(0)[1]
    calls.stop(0)
    shutil.copytree(backup, home, dirs_exist_ok=True)
    calls.start(0)
    assert server.send(0)[0] == Status.ATTEMPT  # The attempt names the key of its last start.
    after = server.send(0, members=tuple(sorted(map(server.member, range(3)))))[1]
    difference = np.frombuffer(after, "<u4") - np.frombuffer(before, "<u4")
    assert chisquare(np.bincount(difference.view(np.uint8), minlength=256)).pvalue > 1e-6


def test_a_dishonest_server_is_refused_and_costs_nothing(server, caplog):
    own, second, third = (server.member(node) for node in range(3))
    stranger = signed_member(
        Ed25519PrivateKey.generate(), bytes.fromhex(server.key_of_colluder(2).key), server.fingerprint
    )
    under_other_terms = signed_member(server.calls.states[2].identity(), bytes.fromhex(third.key), b"others")
    cheaper = server.policy.model_copy(update={"noise_multiplier": 1e-3})
    for reason, changes in {
        "has been answered": {"round": 0},
        "not the pinned ones": {"policy": cheaper.digest},
        "has 1 nodes, and the fewest are 2": {"members": (own,)},
        "does not name this node's current key": {"members": (second, third)},
        "not on the roster": {"members": (own, second, stranger)},
        "has not signed": {"members": (own, second, replace(third, key=stranger.key))},
        "signed under the same terms": {"members": (own, second, under_other_terms)},
        "a key that": {
            "members": (own, signed_member(server.calls.states[2].identity(), bytes(32), server.fingerprint))
        },
        "a key twice": {
            "members": (
                own,
                second,
                signed_member(
                    server.calls.states[2].identity(), bytes.fromhex(second.key), server.fingerprint
                ),
            )
        },
        "outside the pinned range": {"clip": float("nan")},
        "other names": {"weights": pack({"other": torch.ones(1)})},
        "seed model differs": {"fixed": "another"},
    }.items():
        caplog.clear()
        status, payload = server.send(0, **changes)
        assert status != Status.READY and not payload and reason in caplog.text
    assert attempts(server.calls) == [1, 1, 1]
    assert server.send(0)[0] == Status.READY and server.send(0)[0] == Status.ATTEMPT


def test_a_new_run_does_not_renew_the_budget_nor_does_a_restart_or_a_new_pin(server, recipe, tmp_path):
    calls = server.calls
    assert [server.send(0, run=f"{number:016x}")[0] for number in range(3)] == [Status.READY] * 2 + [
        Status.BUDGET
    ]
    calls.stop(0)
    roster = tmp_path / "roster.txt"
    roster.write_text("\n".join(calls.states[0].accepted().roster))
    fedvox.node.pin(calls.folder / "terms.json", roster=roster, home=calls.states[0].path)
    calls.start(0)
    assert server.send(0, run="f" * 16, members=tuple(map(server.member, range(3))))[0] == Status.BUDGET
    with pytest.raises(FedvoxError, match=r"0 of 3 nodes are ready.* would reach epsilon"):
        calls.train(tmp_path / "another run")
    assert attempts(calls) == [3, 1, 1]


def test_the_nodes_limit_leaves_no_room_to_spend_a_trusted_servers_seed_model_again(recipe, tmp_path):
    seed_model = fedvox.train(recipe, {"privacy.noise_at": "server"}, out=tmp_path / "seed")
    changes = {"init": seed_model.path, "privacy.epsilon": 1.2 * seed_model.epsilon}
    with ResidentCalls(recipe, changes) as calls:
        server = DishonestServer(calls, tmp_path / "run")
        statuses = [server.send(0, run=f"{number:016x}")[0] for number in range(3)]
    assert statuses == [Status.READY, Status.READY, Status.BUDGET]


def test_the_published_epsilon_counts_the_nodes_earlier_runs_once(recipe, tmp_path):
    with ResidentCalls(recipe, {"rounds": 1}) as calls:
        first = calls.train(tmp_path / "first")
    with ResidentCalls(recipe, {"rounds": 1, "init": first.path}) as calls:
        second = calls.train(tmp_path / "second")
    calls = ResidentCalls(recipe, {"rounds": 1})
    for state in calls.states:
        state.accept(state.accepted().policy, state.accepted().roster, epsilon=100)
    with calls:
        unrelated = calls.train(tmp_path / "unrelated")
    expected = [
        fedvox.train(recipe, {"rounds": count}, out=tmp_path / f"{count}").epsilon for count in (2, 3)
    ]
    assert [second.epsilon, unrelated.epsilon] == expected


def test_nodes_that_are_told_different_things_give_garbage(server):
    replies = [server.send(0), server.send(1), server.send(2, clip=2 * server.request.clip)]
    total = sum(np.frombuffer(payload, "<u4") for _, payload in replies)
    assert chisquare(np.bincount(total.view(np.uint8), minlength=256)).pvalue > 1e-6


def test_a_colluder_who_signs_nine_keys_counts_once(server):
    """Counted by keys, the victim would add a ninth of the variance under masks that the colluder knows."""
    members = (server.member(0), *(server.key_of_colluder(2) for _ in range(9)))
    assert server.send(0, members=members)[0] == Status.ATTEMPT


def test_a_colluder_who_takes_its_own_noise_out_still_leaves_the_accounted_noise(server, monkeypatch):
    """With shares of z / sqrt(m), or with c = 0, only two thirds of the variance would be left."""
    honest = server.total(range(3))
    add_noise, calls = shares.add_noise, iter([True, True, False])
    monkeypatch.setattr(shares, "add_noise", lambda *given: next(calls) and add_noise(*given))
    assert server.total(range(3), round=2).std() == pytest.approx(Z, rel=0.025)
    assert honest.std() == pytest.approx(Z * 1.5**0.5, rel=0.025)
    terms = server.policy.model_dump()
    with pytest.raises(FedvoxError, match="colluders"):
        PrivacyPolicy.parse(terms | {"recipe": terms["recipe"] | {"privacy.colluders": 0}}, "terms.json")


def test_a_tiny_clipping_bound_does_not_uncover_the_votes(recipe, tmp_path, monkeypatch):
    """Each speaker then votes that their delta is too long, so votes without noise would count the cohort."""
    monkeypatch.setattr(Masker, "mask", lambda *_: None)  # as if the other node colluded
    changes = {
        "privacy.quantile": 0.5,
        "cohort": 1,
        "rounds": 200,
        "privacy.sigma": Z,
        "model.train": "output.bias",
    }
    with ResidentCalls(recipe, changes) as calls:
        server = DishonestServer(calls, tmp_path / "run")
        two = tuple(map(server.member, range(2)))
        votes = [server.total([0], round=number, clip=1e-12, members=two)[-1] for number in range(1, 60)]
    assert np.std(votes) == pytest.approx(Z, rel=0.45)


@pytest.mark.parametrize(
    "lie",
    [
        lambda own, victim: {"member": victim.member, "ledger": ()},
        lambda own, victim: {"ledger": (replace(own.ledger[0], noise_multiplier=0),)},
        lambda own, victim: {"ledger": (replace(own.ledger[0], sampling="fixed", nodes=0),)},
    ],
    ids=["another node's name", "no noise", "no joint epsilon"],
)
def test_a_dishonest_node_can_neither_lower_the_stated_epsilon_nor_keep_it_from_being_stated(
    recipe, tmp_path, lie
):
    with ResidentCalls(recipe, {"rounds": 2}, nodes=2) as calls:
        answer = calls.answer

        def lying_at_the_end(node, request, weights):
            if weights or node == 0 or len(calls.replies) < 4:
                return answer(node, request, weights)
            victim, own = (Readiness.read(answer(each, request, None)[1]) for each in range(2))
            return Status.READY, own.model_copy(update=lie(own, victim)).signed(calls.states[1].identity())

        calls.answer = lying_at_the_end
        run = calls.train(tmp_path / "run")
    assert [node["attempts"] for node in run.privacy["node_ledgers"]] == [2, 2]
    assert run.epsilon == fedvox.node.spent(home=calls.states[0].path).epsilon


def test_no_reply_time_size_or_status_depends_on_the_data(server, clock, monkeypatch):
    identify = PeopleLedger.identify

    def lost(*_):
        clock.now += 3
        raise OSError("the mount is gone")

    def reply_of(node):
        started, (status, payload) = clock.now, server.send(node)
        return status, len(payload), clock.now - started

    usual = reply_of(0)
    monkeypatch.setattr(PeopleLedger, "identify", lambda *given: clock.sleep(2.5) or identify(*given))
    assert reply_of(1) == usual and usual[2] >= DEADLINE  # The ledger takes longer for more people.
    monkeypatch.setattr("fedvox.models.task.SpeechTask.batch_of", lost)
    assert reply_of(2) == usual


def test_neither_subnormal_weights_nor_work_that_reads_no_data_make_a_reply_late(server, clock, monkeypatch):
    products = []
    monkeypatch.setattr(Masker, "mask", lambda *_: clock.sleep(2 * DEADLINE))
    monkeypatch.setattr(PrivacyPolicy, "epsilon_of", lambda *_: clock.sleep(2 * DEADLINE) or 0)
    monkeypatch.setattr(
        "fedvox.federated.client.Client._descend", lambda *_: products.append(torch.tensor(1e-37) / 100)
    )
    assert server.send(0)[0] == Status.READY and not server.calls.states[0].attempts().overruns
    server.calls.stop(0)  # This ends the flushing, under which a subnormal would also compare as zero.
    assert {each.item() for each in products} == {0} and torch.tensor(1e-37) / 100 > 0


def test_a_node_checks_its_data_its_speed_and_its_pin_before_it_joins(recipe, tmp_path, clock, monkeypatch):
    calls = ResidentCalls(recipe)
    for steps, message in [
        ([6] * 4, r"give a speaker 5 s .* 4 of this node's 4 need more"),
        ([0, 0, 0, 21], "needs 42 s to be sure of stopping each in time"),
    ]:
        with monkeypatch.context() as patch, pytest.raises(FedvoxError, match=message):
            patch.setattr("fedvox.federated.client.Client._descend", lambda *_, s=steps: clock.sleep(s.pop()))
            calls.start(0)
    with (
        pytest.raises(FedvoxError, match="has 12 speakers, and the terms' deadline covers 8"),
        resident_node(calls.folder, tmp_path / "train.jsonl", calls.states[0], nullcontext),
    ):
        pass
    manifest = calls.configs[1]["manifest"]
    write_rows(manifest, [row | {"text": ""} for row in read_rows(manifest)])
    with pytest.raises(FedvoxError, match="blank"):
        calls.start(1)
    for change, message in [
        ({"privacy.sigma": 0.1}, "another privacy.sigma than"),
        ({"privacy.noise_at": "server"}, "sums without noise"),
    ]:
        fedvox.deploy(recipe, change, out=tmp_path / "deployment", nodes=3)
        with pytest.raises(FedvoxError, match=message):
            calls.start(2)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"privacy.noise_seed": 1}, {}, "refuse privacy.noise_seed"),
        ({"privacy.bands": 2, "cohort": 4}, {}, "cannot go with"),
        ({"privacy.sigma": 0}, {}, "needs noise"),
        ({"privacy.colluders": 0}, {}, "privacy.colluders is 0"),
        ({"privacy.colluders": 3}, {}, "from 4 to 100 of them, not 3"),
        ({}, {"fewest_nodes": 1}, "--fewest-nodes from 2"),
        ({}, {"deadline": 600, "timeout": 600}, "below --timeout"),
        ({"privacy.noise_at": "server"}, {"deadline": 5}, "are for privacy.noise_at=nodes"),
    ],
)
def test_what_would_not_protect_is_not_deployed(recipe, tmp_path, changes, options, message):
    with pytest.raises(FedvoxError, match=message):
        fedvox.deploy(recipe, changes, out=tmp_path / "out", **{"nodes": 3} | options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scale": 2**8}, "under 1,000 steps"),
        ({"scale": 2**53, "word_bits": 64}, "do not fit the population"),
        ({"privacy.delta": 0.1}, "below 1/population"),
        ({"most_speakers": 9}, "the deadline must be 1.5 times"),
        ({"speaker_seconds": 6}, "the deadline must be 1.5 times"),
        ({"fewest_nodes": 1}, "above privacy.colluders"),
        ({"privacy.noise_seed": 1}, "noise_seed"),
    ],
)
def test_an_operator_cannot_pin_terms_that_a_server_has_weakened(recipe, tmp_path, change, message):
    calls = ResidentCalls(recipe)
    terms = json.loads((path := calls.folder / "terms.json").read_text())
    terms |= {"recipe": terms["recipe"] | change} if min(change).startswith("privacy.") else change
    path.write_text(json.dumps(terms))
    with pytest.raises(FedvoxError, match=message):
        fedvox.node.pin(path, roster="unread", home=calls.states[0].path)
