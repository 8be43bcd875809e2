"""Reading pages as a browser would, and making run folders with chosen figures."""

import json
import shutil
from html.parser import HTMLParser

import yaml


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.rows, self._pieces, self._in_cell = set(), [], [], [], False
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(" ".join(self._pieces).split())
        self.rows = [[" ".join(cell.split()) for cell in row] for row in self.rows]

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "th"):
            self.rows[-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        if self.lasttag != "style":
            self._pieces.append(data)
        if self._in_cell:
            self.rows[-1][-1] += data


def variant(run, out, wer=None, **settings):
    """A copy of a run's public files with other dotted settings and another final WER."""
    shutil.copytree(run, out, ignore=shutil.ignore_patterns("private", "model"))
    recipe = yaml.safe_load((out / "recipe.yaml").read_text())
    for key, value in settings.items():
        section, _, name = key.rpartition(".")
        (recipe[section] if section else recipe)[name] = value
    (out / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    change(out / "privacy.json", sigma=recipe["privacy"]["sigma"], clipping=recipe["privacy"]["clipping"])
    if wer is not None:
        rows = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
        rows[-1]["wer"] = wer
        (out / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return out


def change(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))
