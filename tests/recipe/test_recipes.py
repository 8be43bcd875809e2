import re

import pytest

import fedvox
from fedvox import FedvoxError
from fedvox.recipe.loading import load_recipe, parse_overrides, to_yaml

GIVEN = {"data.train": "train.jsonl", "data.dev": "dev.jsonl", "init": "seed"}
CLEAN = """data:
  train: '0036'
rounds: 10
cohort: 5
privacy:
  sigma: 0.00001
  delta: 0.000000001
  clip: 1
"""


def written(folder, text):
    (folder / "recipe.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / "recipe.yaml"


@pytest.mark.parametrize("name", fedvox.recipes())
def test_every_built_in_recipe_loads_and_so_does_its_resolved_form(name, tmp_path):
    recipe = load_recipe(name, GIVEN)
    assert load_recipe(written(tmp_path, to_yaml(recipe))).model_dump() == recipe.model_dump()
    assert fedvox.recipes()[name].startswith("# ")


@pytest.mark.parametrize(
    "text",
    [
        "data: {train: 0036}\nrounds: 10\ncohort: 5\nprivacy: {sigma: 1e-5, delta: 1E-9, clip: 1.0}",
        "data.train: 0036\nrounds: 1e1\ncohort: '5'\nprivacy.sigma: 1e-5\n"
        "privacy: {delta: 1e-9, clip: 1}\nserver:",
        "\ufeff# mine\r\n\r\n" + CLEAN.replace("\n", " \r\n"),
        CLEAN.encode("utf-16"),
    ],
)
def test_a_recipe_as_people_type_it_equals_the_clean_one(text, tmp_path):
    clean = load_recipe(written(tmp_path, CLEAN))
    assert (clean.data.train, clean.privacy.delta) == ("0036", 1e-9)
    assert load_recipe(written(tmp_path, text)) == clean


def test_overrides_set_numbers_lists_and_nulls():
    arguments = [
        "privacy.sigma=1e-9",
        "privacy.noise_layers=[*mlp*, norm.*]",
        "data.dev=null",
        "server.lr=null",
    ]
    arguments += ["client.epochs=2", "privacy.clipping=dim", "privacy.layer_weights={*norm*: 4}", "init=a=b"]
    recipe = load_recipe("words-private", GIVEN | parse_overrides(arguments))
    assert (recipe.privacy.sigma, recipe.privacy.epsilon) == (1e-9, None)
    assert (recipe.client.epochs, recipe.client.steps) == (2, None)
    assert (recipe.privacy.noise_layers, recipe.privacy.layer_weights) == (["*mlp*", "norm.*"], {"*norm*": 4})
    assert (recipe.data.dev, recipe.server.lr, recipe.init) == (None, 0.002, "a=b")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["privacy.epsilom=8"], "no key 'privacy.epsilom'. Did you mean 'privacy.epsilon'"),
        (["epsilon=8"], "Did you mean 'privacy.epsilon'"),
        (["Rounds=8"], "Did you mean 'rounds'"),
        (["server=adam"], "server is a section"),
        (["rounds=many"], "rounds is 'many'"),
        (["rounds=2.5"], "rounds is '2.5'"),
        (["server.lr=0,01"], "server.lr is '0,01'"),
        (["privacy.epsilon=nan"], "privacy.epsilon is 'nan'"),
        (["rounds=1", "rounds=2"], "rounds is given twice"),
        (["privacy=null", "privacy.clipping=dim"], "do nothing without a bound"),
        (["rounds"], "not KEY=VALUE"),
        (["init="], "not KEY=VALUE"),
        (["rounds=null"], "rounds is not set"),
        (["privacy.epsilon=1", "privacy.sigma=1"], "privacy.epsilon or privacy.sigma"),
        (["privacy.clip=null"], "noise needs both"),
        (["mode=central"], "a central run has no users"),
        (["format=2"], "Upgrade fedvox"),
    ],
)
def test_a_mistake_is_named(arguments, message):
    with pytest.raises(FedvoxError, match=re.escape(message)):
        load_recipe("words-private", GIVEN | parse_overrides(arguments))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "rounds: 20\n", "rounds is set twice"),
        (CLEAN + "privacy.clip: 2\n", "privacy.clip is set twice"),
        ("rounds: 1\n\tcohort: 2", "line 2"),
        ("", "must hold `key: value`"),
        ("rounds: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("#" * 100_001, "limit for a recipe"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_named(text, message, tmp_path):
    with pytest.raises(FedvoxError, match=f"(?s)recipe.yaml.*{message}"):
        load_recipe(written(tmp_path, text))


def test_a_seed_must_be_named_or_declined():
    with pytest.raises(FedvoxError, match="needs a value for init"):
        load_recipe("words-private", {"data.train": "train.jsonl"})
    assert load_recipe("words-private", GIVEN | {"init": None}).model.width == 64
    with pytest.raises(FedvoxError, match="Did you mean 'words-private'"):
        load_recipe("word-private")


BOMB = "[&a0 [x, x], " + ", ".join(f"&a{n + 1} [*a{n}, *a{n}]" for n in range(60)) + "]"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"rounds: {BOMB}", "aliases stand for over"),
        (f"model: {{train: {BOMB}}}", "aliases stand for over"),
        (f"? {BOMB}\n: 1", "aliases stand for over"),
        ("rounds: &self [*self]", "aliases stand for over"),
        *(
            (f"rounds: {value}", "line 1")
            for value in ("!!int abc", "!!int ''", "!!bool abc", "!!timestamp a")
        ),
        *((f"rounds: {value}", "line 1") for value in ("!!map abc", "!!set [a]", "!!binary é", "!!float x")),
    ],
    ids=lambda each: each[:24],
)
def test_yaml_that_would_hang_or_crash_is_refused(tmp_path, line, message):
    (tmp_path / "recipe.yaml").write_text(line, encoding="utf-8")
    with pytest.raises(FedvoxError, match=message):
        load_recipe(tmp_path / "recipe.yaml")


def test_a_plain_alias_still_works(tmp_path):
    (tmp_path / "recipe.yaml").write_text("data: {train: a}\nrounds: &n !!int 7\ncohort: *n")
    assert load_recipe(tmp_path / "recipe.yaml").cohort == 7
