"""The command line and the output that the benchmarks share."""

import argparse
import json
import sys
from typing import Any


def parser(description: str | None) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    result.add_argument("--json", action="store_true", help="print the results as one JSON object")
    return result


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def show(results: dict[str, Any], as_json: bool) -> None:
    print(json.dumps(results) if as_json else "\n".join(_lines(results, "")))


def _lines(results: dict[str, Any], indent: str) -> list[str]:
    lines = []
    for key, value in results.items():
        if isinstance(value, dict):
            lines += [indent + key, *_lines(value, indent + "  ")]
        else:
            values = value if isinstance(value, list) else [value]
            text = "  ".join(
                f"{number:.4g}" if isinstance(number, float) else str(number) for number in values
            )
            lines.append(f"{indent + key:40} {text}")
    return lines
