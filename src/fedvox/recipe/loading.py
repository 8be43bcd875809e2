"""Reading recipes: built-in names, YAML files and KEY=VALUE overrides."""

import json
import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, groupby
from pathlib import Path
from typing import Any, get_args, get_origin

import yaml
from pydantic import BaseModel, ValidationError

from fedvox.errors import FedvoxError
from fedvox.files import check_format
from fedvox.plugins import suggestion
from fedvox.recipe.schema import FORMAT, Recipe
from fedvox.speech.settings import SHAPE_SETTINGS

BUILT_IN = Path(__file__).with_name("built_in")
REQUIRED = "???"  # marks a value that the user must give
MAX_BYTES = 100_000
# Overriding one of a pair clears the other, so that `privacy.sigma=1e-5` works on any recipe.
_EXCLUSIVE_PAIRS = [("privacy.epsilon", "privacy.sigma"), ("client.steps", "client.epochs")]


def _dotted_fields(model: type[BaseModel], prefix: str = "") -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, field in model.model_fields.items():
        annotation = field.annotation
        if isinstance(annotation, type) and not get_origin(annotation) and issubclass(annotation, BaseModel):
            fields |= _dotted_fields(annotation, f"{prefix}{name}.")
        else:
            fields[prefix + name] = field
    return fields


FIELDS = _dotted_fields(Recipe)  # the pydantic field of every setting, by dotted key
_SECTIONS = {key.partition(".")[0] for key in FIELDS if "." in key}


class _TextLoader(yaml.SafeLoader):
    """Leaves every scalar but null as text, for the settings' own types to read.

    YAML 1.1 would read 1e-9 as text, `no` as a boolean, and the folder name `0036` as the number 30.
    """

    def construct_document(self, node: yaml.Node) -> Any:
        # Aliases of aliases grow exponentially once written out, so the count stops at the limit.
        waiting = [node]
        for _ in range(MAX_BYTES):
            if not waiting:
                return super().construct_document(node)
            if isinstance(next_node := waiting.pop(), yaml.CollectionNode):
                pairs = isinstance(next_node, yaml.MappingNode)
                waiting += chain.from_iterable(next_node.value) if pairs else next_node.value
            if len(waiting) > MAX_BYTES:
                break
        raise yaml.YAMLError(f"its aliases stand for over {MAX_BYTES:,} values. Write the values out.")

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (AttributeError, IndexError, KeyError, TypeError, ValueError):  # such as `!!int abc`
            tag = node.tag.replace("tag:yaml.org,2002:", "!!")
            problem = f"this value does not fit its tag {tag}. Remove the tag"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


_TextLoader.yaml_implicit_resolvers = {}
_TextLoader.add_implicit_resolver(
    "tag:yaml.org,2002:null", re.compile(r"^(null|Null|NULL|~|)$"), [*"nN~", ""]
)


def recipes() -> dict[str, str]:
    """The built-in recipes' YAML, by name."""
    paths = {path.relative_to(BUILT_IN).with_suffix("").as_posix(): path for path in BUILT_IN.rglob("*.yaml")}
    return {name: paths[name].read_text(encoding="utf-8") for name in sorted(paths)}


def load_recipe(source: str | Path, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """A built-in recipe or a YAML file, with `overrides` by dotted key. None clears a key."""
    built_in, changes = recipes(), flatten(overrides or {}, "The overrides")
    if isinstance(source, str) and source in built_in:
        values = flatten(_parse(built_in[source], source), source)
        if changes.get("init", values.get("init")) is not None:  # The seed model fixes the shape.
            values = {key: values[key] for key in values if key.removeprefix("model.") not in SHAPE_SETTINGS}
    else:
        values = read_values(source)
    for pair in _EXCLUSIVE_PAIRS:
        if any(changes.get(key) is not None for key in pair):
            values |= dict.fromkeys(pair)
    return build(values | changes, str(source))


def read_values(file: str | Path) -> dict[str, Any]:
    """What a recipe file states, by dotted key, before any of it is checked."""
    return flatten(_read(Path(file).expanduser(), recipes()), str(file))


def build(values: Mapping[str, Any], source: str) -> Recipe:
    """A recipe from dotted keys."""
    if missing := [key for key, value in values.items() if value == REQUIRED]:
        cure = " ".join(f"{key}=..." for key in missing)
        init_hint = " init is a run folder, a Hugging Face model, or null for random weights." * (
            "init" in missing
        )
        raise FedvoxError(
            f"{source} needs a value for {', '.join(missing)}. Add {cure} to the command.{init_hint}"
        )
    nested: dict[str, Any] = {section: {} for section in _SECTIONS}
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        field = FIELDS[key]
        # Clearing a key leaves None where that has a meaning of its own, and otherwise the default.
        if value is not None or type(None) in get_args(field.annotation):
            (nested[section] if section else nested)[name] = _converted(value, field.annotation)
    if str(nested.get("format")).isdecimal():  # Checked first, since a newer format may have other keys.
        nested["format"] = int(nested["format"])
        check_format(Path(source), nested, FORMAT)
    try:
        return Recipe.model_validate(nested)
    except ValidationError as error:
        raise FedvoxError(f"{source}: " + " ".join(_error_sentences(error.errors()))) from None


def _converted(value: Any, annotation: Any) -> Any:
    """Two conversions that pydantic does not make: a path to text, and 2e3 to a whole number."""
    if int in (
        annotation,
        *(get_args(branch)[0] if get_origin(branch) else branch for branch in get_args(annotation)),
    ) and re.fullmatch(r"\d+(\.\d+)?[eE]\+?\d\d?", str(value)):
        return float(value)
    return str(value) if isinstance(value, Path) else value


def flatten(content: Mapping[str, Any], source: str, prefix: str = "") -> dict[str, Any]:
    """Nested sections, dotted keys or a mix of both, as dotted keys."""
    values: dict[str, Any] = {}
    for name, value in content.items():
        key = f"{prefix}{name}"
        if key in FIELDS:
            entries = {key: value}
        elif key in _SECTIONS and value is None:
            entries = {dotted_key: None for dotted_key in FIELDS if dotted_key.startswith(f"{key}.")}
        elif key in _SECTIONS and isinstance(value, Mapping):
            entries = flatten(value, source, f"{key}.")
        elif key in _SECTIONS:
            example = next(dotted_key for dotted_key in FIELDS if dotted_key.startswith(f"{key}."))
            raise FedvoxError(f"{source}: {key} is a section. Set a key in it, such as {example}.")
        else:
            raise FedvoxError(f"{source}: there is no key {key!r}.{_key_suggestion(key)}")
        if repeated := [dotted_key for dotted_key in entries if values.get(dotted_key) is not None]:
            raise FedvoxError(f"{source}: {repeated[0]} is set twice. Keep one.")
        values |= entries
    return values


def _key_suggestion(key: str) -> str:
    same_name = [
        known_key for known_key in FIELDS if known_key.rpartition(".")[2] == key.rpartition(".")[2].lower()
    ]
    if same_name:
        return f" Did you mean {' or '.join(map(repr, same_name))}?"
    return suggestion(key, [*FIELDS, *_SECTIONS]) or " The manual lists the keys under Settings."


def parse_overrides(arguments: Iterable[str]) -> dict[str, Any]:
    """KEY=VALUE arguments. Lists and mappings are written as in YAML: [a, b] and {a: 2}."""
    overrides = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not equals or not text:
            raise FedvoxError(
                f"{argument!r} is not KEY=VALUE. Write it without spaces; KEY=null clears a key."
            )
        if key in overrides:
            raise FedvoxError(f"{key} is given twice. Keep one.")
        overrides[key] = parse_value(key, text)
    return overrides


def parse_value(key: str, text: str) -> Any:
    if text.startswith(("[", "{")) and not key.startswith(("data.", "init", "model.alphabet")):
        # A pattern such as *mlp* would be an alias to YAML, so bare words that start with * are quoted.
        quoted = re.sub(r"(?<=[\[{,])\s*(\*[^,:\]}]*)", r'"\1"', text)
        return _parse(f"value: {quoted}", key)["value"]
    return None if text.lower() == "null" else text


def as_text(value: Any) -> str:
    """A setting's value as it would be typed in a command."""
    if isinstance(value, str | Path):
        return str(value)
    return json.dumps(value, ensure_ascii=False, default=str)


def to_yaml(recipe: Recipe) -> str:
    values = recipe.model_dump(mode="json")
    if not recipe.deployed and values["privacy"]["noise_at"] == "server":
        del values["privacy"]["noise_at"]  # Deploying this file must not ask for a trusted server.
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)


def _read(path: Path, built_in: Iterable[str]) -> dict[str, Any]:
    if not path.is_file():
        raise FedvoxError(
            f"{path} is neither a built-in recipe nor a file.{suggestion(str(path), built_in)} "
            "`fedvox recipes` lists the built-in ones."
        )
    if path.stat().st_size > MAX_BYTES:
        raise FedvoxError(
            f"{path} is over {MAX_BYTES:,} bytes, the limit for a recipe. Is it the right file?"
        )
    return _parse(path.read_bytes(), str(path))


def _parse(text: str | bytes, source: str) -> dict[str, Any]:
    try:
        content = yaml.load(text, _TextLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise FedvoxError(f"{source} is not valid YAML: {error}") from None
    if not isinstance(content, dict):
        raise FedvoxError(f"{source} must hold `key: value` lines. `fedvox recipes NAME` prints an example.")
    return content


def _error_sentences(errors: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """A sentence for each key. A key that takes a number or a keyword has one error for each of the two."""
    for key, same_key in groupby(errors, _key_of):
        error, *others = same_key
        if error["type"] == "missing":
            yield f"{key} is not set; add {key}=... to the command."
        elif error["type"] == "value_error":
            yield f"{error['ctx']['error']}."
        else:
            alternatives = "".join(
                f", or {other['ctx']['expected']}" for other in others if "expected" in other.get("ctx", ())
            )
            wanted = error["msg"].replace("Input should", "it should")
            yield f"{key} is {reprlib.repr(error['input'])}: {wanted}{alternatives}."


def _key_of(error: Mapping[str, Any]) -> str:
    """The error's dotted key, without the name of a union's branch, which pydantic appends."""
    return ".".join(
        str(part) for part in error["loc"] if not str(part).startswith(("constrained-", "literal["))
    )
