"""The page for a data protection officer."""

import shutil

import fedvox
from fedvox.privacy.accounting.epsilon import rounded_up
from tests.builders import NOISELESS, people_manifest, tiny_recipe
from tests.pretrained import SEED_SHAPE


def licensed(model, folder, licence):
    shutil.copytree(model, folder)
    (folder / "README.md").write_text(f"---\nlicense: {licence}\n---\n# A model\n")
    return folder


def test_the_page_has_the_totals_and_the_licences_of_the_whole_chain(tmp_path, teacher):
    users = people_manifest(tmp_path / "users.jsonl")
    fedvox.budget.set(users, epsilon=20, delta=1e-3)
    changes = SEED_SHAPE | {"data.train": users, "data.dev": None, "rounds": 1, "model.layer_drop": 0}
    recipe = tiny_recipe(tmp_path, **changes, **{"model.train": "biases"})
    models = {
        "init": licensed(teacher, tmp_path / "seed", "cc-by-nc-4.0"),
        "data.teacher": licensed(teacher, tmp_path / "labeller", "<b>mit"),
    }
    first = fedvox.train(recipe, models, out=tmp_path / "first")
    copy = shutil.copytree(first.path / "model", tmp_path / "copy")
    for folder in (*models.values(), first.path):
        shutil.rmtree(folder)
    run = fedvox.train(recipe, {"init": copy}, out=tmp_path / "second")
    page, card = ((run.path / name).read_text() for name in ("data-protection.html", "model/README.md"))
    assert "cc-by-nc-4.0" in page and "&lt;b&gt;mit" in page and "cc-by-nc-4.0" in card
    assert run.total_epsilon >= run.epsilon and f"epsilon {rounded_up(run.total_epsilon)}" in page
    for subject in ("Who is protected", "Against whom", "What is not covered", "budget withdraw"):
        assert subject in page


def test_the_page_of_a_run_without_noise_says_that_nobody_is_protected(tmp_path):
    run = fedvox.train(tiny_recipe(tmp_path, rounds=1, **NOISELESS), out=tmp_path / "run")
    assert "Nobody is" in (run.path / "data-protection.html").read_text()
