"""One budget for each person, over all runs."""

import json
import shutil
import signal
import subprocess
import sys

import pytest
from safetensors.numpy import load_file, save_file

import fedvox
from fedvox import FedvoxError, budget
from fedvox.federated.client import Client
from fedvox.privacy.accounting.epsilon import epsilon_of, rounded_up
from fedvox.privacy.ledger import Spend
from tests.builders import (
    CENTRAL,
    NOISELESS,
    people_manifest,
    read_rows,
    tiny_recipe,
    without_text,
    write_rows,
)
from tests.command import fedvox_error, fedvox_json
from tests.running import Stop, public, stop_at

DELTA = 1e-3
EIGHT = {"privacy.epsilon": 8}
SKIP = {"privacy.spent": "skip"}


def epsilon(rounds, noise=3.0):
    """Of so many rounds of the fixture's recipe, which samples nobody."""
    return pytest.approx(epsilon_of([Spend.one_release(noise / rounds**0.5)], DELTA, "pld"))


@pytest.fixture
def users(tmp_path):
    return people_manifest(tmp_path / "users.jsonl", speakers=6)


@pytest.fixture
def train(tmp_path, users):
    """Train two rounds of six people in a folder of this name, or stop after the round `until`."""
    changes = {"data.train": users, "data.dev": None, "cohort": "all", "rounds": 2, "evaluate_every": 1}
    changes |= {"privacy.population": 6, "privacy.sigma": 0.5, "privacy.accountant": "pld", "client.steps": 1}
    recipe = tiny_recipe(tmp_path, **changes)

    def train(name, until=None, **overrides):
        if until is None:
            return fedvox.train(recipe, overrides, out=tmp_path / name)
        with pytest.raises(Stop):
            fedvox.train(recipe, overrides, out=tmp_path / name, progress=stop_at(until))
        return tmp_path / name

    train.recipe = recipe
    return train


@pytest.fixture(autouse=True)
def _no_reports(monkeypatch):
    """Drawing them takes longer than these runs do."""
    monkeypatch.setattr("fedvox.experiments.reported_run.write_run_reports", lambda path: None)


@pytest.fixture
def trained(monkeypatch):
    """The users whose updates have been computed."""
    users, update = set(), Client.update
    monkeypatch.setattr(
        Client,
        "update",
        lambda self, user, *rest, **more: users.add(user) or update(self, user, *rest, **more),
    )
    return users


def test_a_second_run_is_refused_until_the_limit_allows_it_and_then_states_the_total(train, users, tmp_path):
    first = train("first")
    assert first.epsilon == first.total_epsilon == budget.show(users).epsilon == epsilon(2)
    ways_on = r"of 6 speakers.* left.* privacy\.spent=skip.* --epsilon.* budget set \S+ --public"
    for start in (lambda: train("second"), lambda: fedvox.dry_run(train.recipe)):
        with pytest.raises(FedvoxError, match=ways_on):
            start()
    assert not (tmp_path / "second").exists()
    budget.set(users, epsilon=8, delta=DELTA)
    second = train("second")
    assert (second.epsilon, second.total_epsilon) == (epsilon(2), epsilon(4))
    assert budget.show(users, speaker="users-0").epsilon == epsilon(4)
    comparison = fedvox.report([first.path, second.path], out=tmp_path / "both.html")
    assert f"{rounded_up(second.total_epsilon)} over all runs" in comparison.read_text()
    assert rounded_up(second.total_epsilon) in (second.path / "model/README.md").read_text()


def test_the_same_recordings_under_other_names_get_no_new_budget(train, users, tmp_path):
    train("first")
    rows = read_rows(users)
    copy = shutil.copy(rows[0]["audio_filepath"], tmp_path / "copy.opus")
    renamed = [
        row | {"speaker": f"x{row['speaker']}", "corpus": "b", "audio_filepath": str(copy)} for row in rows
    ]
    with pytest.raises(FedvoxError, match="budget of 6 speakers"):
        train("second", **{"data.train": write_rows(tmp_path / "renamed.jsonl", renamed[::-3])})


def test_a_corpus_is_public_only_when_declared_and_not_by_its_name(train, users, tmp_path):
    rows = read_rows(users)
    copy = shutil.copy(rows[0]["audio_filepath"], tmp_path / "copy.opus")
    write_rows(users, [row | {"corpus": "synthetic", "audio_filepath": str(copy)} for row in rows])
    assert budget.show(users).public == 0
    assert budget.set(users, public=True).public == 6
    assert [train(name).total_epsilon for name in "ab"] == [epsilon(2), epsilon(4)]


def test_rounds_that_never_ran_are_given_back_and_resuming_charges_nothing_twice(train, users, tmp_path):
    stopped = train("run", until=1, rounds=4)
    assert budget.show(users).epsilon == epsilon(1)
    stopped.rename(tmp_path / "moved")
    assert train("moved", rounds=4).total_epsilon == budget.show(users).epsilon == epsilon(4)
    with pytest.raises(FedvoxError, match="would pass the privacy budget"):
        train("moved", rounds=5)


def test_a_run_that_fails_before_round_1_costs_nothing_and_sets_no_limit(train, users, tmp_path):
    blank = write_rows(tmp_path / "long.jsonl", [row | {"duration": 0.01} for row in read_rows(users)])
    with pytest.raises(FedvoxError):
        train("run", **{"data.train": blank})
    assert (budget.show(users).runs, budget.show(users).limit) == ([], None)


@pytest.mark.parametrize("restored", [False, True])
def test_a_copy_that_goes_on_separately_is_charged_for_its_rounds(train, users, tmp_path, restored):
    run = train("run", until=1, rounds=3)
    copy = shutil.copytree(run, tmp_path / "copy")
    train("run", rounds=3)
    if restored:
        shutil.rmtree(run)
        copy = copy.rename(run)
    with pytest.raises(FedvoxError, match=r"is a copy of a run.* budget of 6 speakers"):
        train(copy.name, rounds=3)
    budget.set(users, epsilon=8, delta=DELTA)
    forked = train(copy.name, rounds=3)
    assert (forked.epsilon, forked.total_epsilon) == (epsilon(3), epsilon(5))


@pytest.mark.slow
def test_a_killed_run_keeps_its_whole_reservation_and_resumes_on_it(train, users, tmp_path):
    program = (
        "import fedvox, os, sys\n"
        "kill = lambda now: now.round and os.kill(os.getpid(), 9)\n"
        "fedvox.train(sys.argv[1], out=sys.argv[2], progress=kill)"
    )
    killed = subprocess.run([sys.executable, "-c", program, train.recipe, tmp_path / "run"])
    assert killed.returncode == -signal.SIGKILL
    assert budget.show(users).epsilon == epsilon(2)
    assert train("run").total_epsilon == budget.show(users).epsilon == epsilon(2)


def test_a_run_without_noise_is_recorded_and_never_refused(train, users):
    train("private")
    plain = train("plain", **CENTRAL)
    spending = budget.show(users)
    assert [use.run for use in spending.runs_without_noise] == [str(plain.path)]
    assert spending.epsilon == epsilon(2)


def test_next_quarters_run_trains_the_new_speakers_alone(train, tmp_path, trained):
    last = train("last", **EIGHT)
    everyone = people_manifest(tmp_path / "everyone.jsonl", speakers=10)
    changes = EIGHT | {"init": last.path, "data.train": everyone, "privacy.population": None}
    with pytest.raises(FedvoxError, match=r"already spent.* budget of 6 speakers.* privacy\.spent=skip"):
        train("next", **changes)
    trained.clear()
    run = train("next", **changes, **SKIP)
    assert len(trained) == 4 and "users-0" not in trained
    assert 7.9 < run.epsilon == run.total_epsilon <= budget.show(everyone).epsilon <= 8
    with pytest.raises(FedvoxError, match="Every speaker"):
        train("third", **changes | {"init": run.path}, **SKIP)


def test_no_published_file_shows_that_anyone_was_skipped(train, tmp_path, monkeypatch):
    train("first")
    manifest, outcomes = tmp_path / "next.jsonl", []
    changes = SKIP | {"data.train": manifest, "privacy.population": None, "privacy.noise_seed": 1}
    for first in (0, 6):
        people_manifest(manifest, speakers=10 - first, first=first)
        outcomes.append(public(train("next", **changes).path))
        shutil.rmtree(tmp_path / "next")
        monkeypatch.setenv("FEDVOX_HOME", str(tmp_path / "empty"))
    assert outcomes[0] == outcomes[1]


def test_a_person_who_withdraws_is_in_no_later_round_and_is_told_of_the_models(
    train, users, tmp_path, trained
):
    budget.set(users, epsilon=20, delta=DELTA)
    first, others = train("first"), people_manifest(tmp_path / "others.jsonl", speakers=6, first=6)
    derived = train("derived", init=first.path, **{"data.train": others})
    train("stopped", until=1)
    models = budget.withdraw(users, speaker="users-0").models
    assert models == [str(derived.path / "model"), str(first.path / "model")]
    trained.clear()
    train("stopped"), train("new"), train("plain", **NOISELESS)
    assert len(trained) == 5 and "users-0" not in trained
    with pytest.raises(FedvoxError, match=r"1 speakers of data\.dev.* have withdrawn"):
        train("scored", **{"data.train": others, "data.dev": users})
    write_rows(users, read_rows(users)[3:])
    assert len(budget.show(users, speaker="users-0").runs) == 2


def test_a_run_resumes_after_the_rows_of_one_who_withdrew_are_erased(train, users, trained):
    budget.set(users, epsilon=20, delta=DELTA)
    train("finished"), train("stopped", until=1)
    write_rows(users, read_rows(users)[3:])
    with pytest.raises(FedvoxError, match=r"data\.train changed"):
        train("stopped")
    budget.withdraw(users, speaker="users-0")
    trained.clear()
    assert train("stopped").total_epsilon == epsilon(4) and len(trained) == 5
    with pytest.raises(FedvoxError, match=r"data\.train changed"):  # It must not pass for a run without them.
        train("finished")


def test_a_run_whose_reservation_has_gone_publishes_no_further_round(train, users, tmp_path, home):
    def replace_ledger(progress):
        (home / "ledger.sqlite").unlink()

    with pytest.raises(FedvoxError, match="no longer holds this run's reservation"):
        fedvox.train(train.recipe, out=tmp_path / "run", progress=replace_ledger)
    assert json.loads((tmp_path / "run/privacy.json").read_text())["rounds"] == 0
    assert train("run").epsilon == budget.show(users).epsilon == epsilon(2)


def test_held_out_public_and_dev_speakers_are_entered_for_what_is_done_with_them(train, tmp_path):
    users = people_manifest(tmp_path / "many.jsonl", speakers=12)
    consenting = people_manifest(tmp_path / "public.jsonl", speakers=2, first=12)
    changes = {"data.train": users, "data.public": consenting, "data.held_out": 0.4, "baseline.epochs": 1}
    dev = people_manifest(tmp_path / "scored.jsonl", "dev", speakers=1)
    run = train("run", **changes, **{"data.dev": dev})
    assert [use.run for use in budget.show(dev).runs_without_noise] == [str(run.path)]
    assert not budget.show(dev).models
    training, scoring = budget.show(users).runs
    assert training.speakers + scoring.speakers == 12
    assert scoring.epsilon == pytest.approx(run.privacy["held_out"]["epsilon"])
    spending = budget.show(consenting)
    assert (len(spending.runs), len(spending.runs_without_noise), len(spending.models)) == (0, 1, 2)


def test_a_sweep_that_does_not_fit_begins_no_run_and_one_that_was_planned_fits(train, users, tmp_path):
    grid = {"seed": [0, 1, 2], "cohort": 3, "privacy.epsilon": 8}
    with pytest.raises(FedvoxError, match="Only 1 of the sweep's 3 private runs fit"):
        fedvox.sweep(train.recipe, grid, out=tmp_path / "sweep")
    assert not budget.show(users).runs
    plan = fedvox.privacy.noise(epsilon=8, delta=DELTA, cohort=3, population=6, rounds=2, runs=3)
    budget.set(users, epsilon=8, delta=DELTA)
    changes = {"cohort": 3, "privacy.epsilon": plan.epsilon}
    assert 7.9 < [train(name, **changes) for name in "abc"][-1].total_epsilon <= plan.total_epsilon <= 8
    with pytest.raises(FedvoxError, match="would pass"):
        train("d", **changes)


def test_an_audit_draws_on_the_budget(train, users, tmp_path):
    train("first")
    with pytest.raises(FedvoxError, match="would pass"):
        fedvox.audit(train.recipe, out=tmp_path / "audit")


def test_the_labels_of_a_teacher_that_has_gone_still_count_or_are_refused(
    train, users, tmp_path, monkeypatch
):
    budget.set(users, epsilon=20, delta=DELTA)
    teacher, audio = train("teacher").path, without_text(users, tmp_path / "audio.jsonl")
    named = fedvox.label(teacher, users, out=tmp_path / "unused.jsonl").label_by
    rows = read_rows(users)
    shutil.rmtree(teacher)
    labelled = {"data.train": write_rows(audio, [row | {"label_by": named} for row in rows])}
    assert train("student", **labelled).epsilon == epsilon(4)
    monkeypatch.setenv("FEDVOX_HOME", str(tmp_path / "another machine"))
    for label_by in (named, str(teacher)):  # A release wrote the path alone.
        write_rows(audio, [row | {"label_by": label_by} for row in rows])
        with pytest.raises(FedvoxError, match="cannot be checked"):
            train("elsewhere", **labelled)


def test_the_teacher_of_the_public_speakers_rows_counts_like_any_other(train, users, tmp_path):
    budget.set(users, epsilon=20, delta=DELTA)

    def labelled_by(teacher):
        path = people_manifest(tmp_path / "public.jsonl", speakers=1, first=6, label_by=str(teacher.path))
        return {"data.public": path, "baseline.epochs": 1}

    student = train("student", **labelled_by(train("teacher")))
    assert (student.epsilon, student.privacy["labelled_by"]) == (epsilon(4), ["teacher"])
    with pytest.raises(FedvoxError, match=r"6 speakers .* non-private teacher"):
        train("exposed", **labelled_by(train("plain", **NOISELESS)))


def test_a_lost_teacher_is_not_forgotten_by_way_of_a_seed_model(train, tmp_path):
    others = people_manifest(tmp_path / "others.jsonl", speakers=2, first=6, label_by=str(tmp_path / "gone"))
    seed = train("seed", **CENTRAL, **{"data.train": others})
    with pytest.raises(FedvoxError, match="cannot be checked"):
        train("run", init=seed.path)


def test_a_pretrained_models_copy_is_known_by_its_weights_alone(train, users, tmp_path, pretrained_seed):
    shape = dict.fromkeys(f"model.{key}" for key in ("width", "blocks", "heads", "mlp"))
    changes = shape | {"model.train": "biases", "model.layer_drop": 0, "rounds": 1}
    model = train("plain", init=pretrained_seed, **changes, **NOISELESS).path / "model"
    copy = shutil.copytree(pretrained_seed, tmp_path / "copy")
    save_file(load_file(model / "model.safetensors"), copy / "model.safetensors", {"format": "pt", "by": "x"})
    with pytest.raises(FedvoxError, match=r"6 speakers .* non-private seed model"):
        train("private", init=copy, **changes)


def test_a_model_from_another_ledger_is_charged_to_the_users(train, users, tmp_path, monkeypatch):
    copy = shutil.copytree(train("first").path / "model", tmp_path / "copy")
    monkeypatch.setenv("FEDVOX_HOME", str(tmp_path / "another machine"))
    assert train("second", init=copy).epsilon == budget.show(users).epsilon == epsilon(4)


@pytest.mark.parametrize("named", [0, 3])
def test_a_seed_model_of_rows_without_speakers_resumes_and_needs_a_declaration(train, users, tmp_path, named):
    rows = [row | {"speaker": None} for row in read_rows(users)]
    rows += read_rows(people_manifest(tmp_path / "other.jsonl", speakers=1, first=6))[:named]
    pooled = CENTRAL | {"data.train": write_rows(tmp_path / "pooled.jsonl", rows)}
    train("seed", until=1, **pooled)
    with pytest.raises(FedvoxError, match="cannot be checked"):
        train("run", init=train("seed", **pooled).path)


def test_noise_that_drowns_any_signal_is_refused(train, users):
    budget.set(users, epsilon=20, delta=DELTA)
    seed = train("seed", **{"privacy.epsilon": 7.95})
    with pytest.raises(FedvoxError, match=r"already spent epsilon 7\.9.* drown any possible signal"):
        train("run", init=seed.path, **EIGHT)
    with pytest.raises(FedvoxError, match="drown any possible signal"):
        train("run", **{"privacy.epsilon": 0.01})


@pytest.mark.slow
def test_the_commands_give_json_and_import_no_torch(train, users):
    run = train("run")
    shown = fedvox_json("budget", "show", users, "--speaker", "users-0")
    assert (shown["epsilon"], shown["runs"][0]["run"]) == (run.epsilon, str(run.path))
    assert "--epsilon and --delta, or --public" in fedvox_error("budget", "set", users, "--epsilon", 8)
    program = [sys.executable, "-X", "importtime", "-m", "fedvox", "budget", "withdraw", users, "--json"]
    withdrawn = subprocess.run([*program, "--speaker", "users-0"], capture_output=True, text=True)
    assert json.loads(withdrawn.stdout)["withdrawn"] == ["users-0"]
    assert " torch" not in withdrawn.stderr


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda users: budget.withdraw(users, speaker="nobody"), "no speaker 'nobody'"),
        (lambda users: budget.set(users, epsilon=float("nan"), delta=DELTA), "finite number"),
        (lambda users: budget.set(users, epsilon=8, delta=0.5), "Set --delta"),
        (lambda users: budget.set(users, epsilon=8, delta=DELTA, public=True), "either"),
    ],
)
def test_a_bad_request_is_refused(users, call, message):
    with pytest.raises(FedvoxError, match=message):
        call(users)
