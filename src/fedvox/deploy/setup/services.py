"""The files that run a deployment's server and its nodes as containers or under systemd."""

import json
import os
import pwd
import re
import sys
import sysconfig
from pathlib import Path
from typing import Any

from fedvox.deploy.setup.defaults import LOOPBACK
from fedvox.deploy.setup.layout import Deployment
from fedvox.recipe.schema import Recipe

SERVICE_USER, SERVICE_ID = "fedvox", 10001  # on the nodes, and on a server that root has set up


def service_files(deployment: Deployment, recipe: Recipe) -> dict[Path, tuple[str, dict[str, Any]]]:
    """Each file's template and its values."""
    by_root = os.getuid() == 0
    server = {
        "role": "server",
        "folder": str(deployment.path),
        "inputs": _input_folders(deployment, recipe),
        "by_root": by_root,
        "user": SERVICE_USER if by_root else _user_name(),
        "ids": f"{SERVICE_ID}:{SERVICE_ID}" if by_root else f"{os.getuid()}:{os.getgid()}",
        "python": sys.executable,
        "scripts": sysconfig.get_path("scripts"),
    }
    node = {
        "role": "node",
        "address": deployment.address,
        "on_loopback": deployment.host == LOOPBACK,
        "masked": deployment.policy.exists(),
        "commands": deployment.node_commands(),
    }
    files = {deployment.node / "README.md": ("node-readme.md", node)}
    for folder, values in ((deployment.path, server), (deployment.node, node)):
        role = values["role"]
        files |= {
            folder / "Dockerfile": ("Dockerfile", values | {"user_id": SERVICE_ID}),
            folder / ".dockerignore": ("dockerignore", {}),
            folder / "compose.yaml": (f"{role}-compose.yaml", values),
            folder / f"fedvox-{role}.service": (f"{role}.service", values),
        }
    return files


def compose_text(text: str) -> str:
    """A YAML string in which Compose substitutes no variable."""
    return json.dumps(text.replace("$", "$$"), ensure_ascii=False)


def unit_word(text: str, in_command: bool = False) -> str:
    """One quoted word of a systemd unit, with no specifier or variable in it."""
    text = re.sub(r'[\x00-\x1f"\\]', lambda match: f"\\x{ord(match[0]):02x}", text).replace("%", "%%")
    return '"{}"'.format(text.replace("$", "$$") if in_command else text)


def _user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # as in a container
        return str(os.getuid())


def _input_folders(deployment: Deployment, recipe: Recipe) -> list[str]:
    """Those of the models and manifests that the server reads from elsewhere on this machine."""
    names = (recipe.init, recipe.data.teacher, recipe.data.dev, recipe.data.public)
    paths = [Path(name) for name in names if name and Path(name).is_absolute()]
    folders = {path if path.is_dir() else path.parent for path in paths}
    return sorted(str(folder) for folder in folders if not folder.is_relative_to(deployment.path))
