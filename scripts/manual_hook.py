"""A mkdocs hook. It adds the repository's top pages to the site, and writes the reference from the code."""

import inspect
import re
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from mkdocs.structure.files import File, Files
from pydantic.fields import FieldInfo
from pydantic_core import to_json

import fedvox
from fedvox.recipe.loading import FIELDS

ROOT = Path(__file__).parents[1]
TOP_PAGES = {"README.md": "index.md", "CHANGELOG.md": "CHANGELOG.md", "CONTRIBUTING.md": "CONTRIBUTING.md"}


def on_files(files: Files, config: Any) -> Files:
    for source, page in TOP_PAGES.items():
        text = (ROOT / source).read_text(encoding="utf-8").replace("](docs/", "](")
        files.append(File.generated(config, page, content=text))
    return files


def on_page_markdown(markdown: str, **context: Any) -> str:
    # In the repository the top pages lie one folder above docs/, and on the site they lie inside it.
    markdown = re.sub(r"\.\./(CHANGELOG|CONTRIBUTING)\.md", r"\1.md", markdown)
    for marker, write in (("<!-- settings -->", settings_tables), ("<!-- api -->", api_reference)):
        if marker in markdown:
            markdown = markdown.replace(marker, write())
    return markdown


def settings_tables() -> str:
    """A table for each section of a recipe."""
    sections: dict[str, list[str]] = {}
    for key, field in FIELDS.items():
        if not field.description:
            raise ValueError(f"The setting {key} needs a description for the manual.")
        section = key.rpartition(".")[0] or "The run"
        sections.setdefault(section, []).append(f"| `{key}` | {_default(field)} | {_meaning(field)} |")
    header = ["| Key | Default | Meaning |", "|---|---|---|"]
    return "\n".join(line for name, rows in sections.items() for line in (f"\n## {name}\n", *header, *rows))


def _default(field: FieldInfo) -> str:
    return "required" if field.is_required() else f"`{to_json(field.default).decode()}`"


def _meaning(field: FieldInfo) -> str:
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    listed = ", ".join(f"`{choice}`" for choice in choices)
    return f"{field.description} One of {listed}." if len(choices) > 1 else str(field.description)


def api_reference() -> str:
    """mkdocstrings' directives for every public name, and for the classes in their results."""
    lines, classes = [], {}
    public = {f"fedvox.{name}": getattr(fedvox, name) for name in fedvox.__all__}
    submodules = {name: member for name, member in public.items() if inspect.ismodule(member)}
    for title, module in ({"fedvox": fedvox} | submodules).items():
        lines.append(f"## {title}")
        for member in dict.fromkeys(getattr(module, name) for name in module.__all__):
            if inspect.isfunction(member):
                lines.append(f"::: {member.__module__}.{member.__name__}")
                _collect_classes(get_type_hints(member).get("return"), classes)
            elif inspect.isclass(member):
                classes[member] = None
    return "\n\n".join([*lines, "## Classes", *map(_class_reference, classes)])


def _collect_classes(annotation: Any, classes: dict[type, None]) -> None:
    for argument in get_args(annotation):
        _collect_classes(argument, classes)
    if _is_ours(annotation) and annotation not in classes:
        classes[annotation] = None
        for field_type in get_type_hints(annotation).values():
            _collect_classes(field_type, classes)


def _class_reference(cls: type) -> str:
    """Its docstring, fields and properties. The fields are quoted, because mkdocstrings drops comments."""
    sources = [inspect.getsource(base) for base in reversed(cls.__mro__) if _is_ours(base)]
    fields = re.findall(r"^    (\w+: .*[^,\n])$", "\n".join(sources), re.MULTILINE)
    parts = [f"::: {cls.__module__}.{cls.__name__}\n    options: {{members: false}}"]
    parts += ["\n".join(["```python", *fields, "```"])] if fields else []
    parts += [
        f"::: {cls.__module__}.{cls.__name__}.{name}\n    options: {{heading_level: 4}}"
        for name, value in vars(cls).items()
        if isinstance(value, property)
    ]
    return "\n\n".join(parts)


def _is_ours(annotation: Any) -> bool:
    return inspect.isclass(annotation) and annotation.__module__.startswith("fedvox.")
