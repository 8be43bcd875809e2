"""The mkdocs hook that adds the repository's top pages to the site, and writes the reference from the code."""

import inspect
import re
from pathlib import Path
from typing import Any, get_args, get_type_hints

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
        sections.setdefault(section, []).append(f"| `{key}` | {_default(field)} | {field.description} |")
    header = ["| Key | Default | Meaning |", "|---|---|---|"]
    return "\n".join(line for name, rows in sections.items() for line in (f"\n## {name}\n", *header, *rows))


def _default(field: FieldInfo) -> str:
    return "required" if field.is_required() else f"`{to_json(field.default).decode()}`"


def api_reference() -> str:
    """mkdocstrings' directives for every public name, and for the classes in their results."""
    lines, classes = [], {}
    for module in (fedvox, fedvox.privacy, fedvox.node):
        lines.append(f"## {module.__name__}")
        for member in dict.fromkeys(getattr(module, name) for name in module.__all__):
            if inspect.isfunction(member):
                lines.append(_directive(member))
                _collect_classes(get_type_hints(member).get("return"), classes)
            elif inspect.isclass(member):
                classes[member] = None
    return "\n\n".join([*lines, "## Classes", *map(_directive, classes)])


def _collect_classes(annotation: Any, classes: dict[type, None]) -> None:
    for argument in get_args(annotation):
        _collect_classes(argument, classes)
    is_ours = inspect.isclass(annotation) and annotation.__module__.startswith("fedvox.")
    if is_ours and annotation not in classes:
        classes[annotation] = None
        for field_type in get_type_hints(annotation).values():
            _collect_classes(field_type, classes)


def _directive(member: Any) -> str:
    """A class is listed with its fields and properties. Only fedvox calls its methods."""
    directive = f"::: {member.__module__}.{member.__name__}"
    if not inspect.isclass(member):
        return directive
    fields = [*getattr(member, "__dataclass_fields__", inspect.get_annotations(member))]
    fields += [name for name, value in vars(member).items() if isinstance(value, property)]
    return f"{directive}\n    options: {{inherited_members: {fields}, members: {fields}, show_bases: false}}"
