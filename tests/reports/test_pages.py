import json
import shutil

import numpy as np
import pytest

import fedvox
from fedvox.evaluation.intervals import wer_interval
from fedvox.reports.pages import write_run_reports
from tests.builders import CENTRAL, NOISELESS, read_rows, small_manifest, tiny_recipe, write_rows
from tests.command import fedvox_error, fedvox_json
from tests.reports.pages import Page, change, variant

HOSTILE = '<script>alert(1)</script><img/src="x">$\\frac{$'


def test_a_private_runs_page_needs_nothing_private_and_is_the_same_anywhere(private_run, tmp_path):
    public = shutil.copytree(private_run, tmp_path / "moved/run", ignore=shutil.ignore_patterns("private"))
    assert fedvox_json("report", public, "--out", tmp_path / "a.html") == {"report": str(tmp_path / "a.html")}
    assert (tmp_path / "a.html").read_bytes() == (private_run / "report.html").read_bytes()


def test_a_private_run_keeps_its_diagnostics_apart(private_run):
    page, hidden = Page(private_run / "report.html"), Page(private_run / "private/diagnostics.html")
    run = json.loads((private_run / "privacy.json").read_text())
    assert run["summary"] in page.text and "Epsilon by round" in page.text
    for title in ("Delta norm", "Share clipped", "Signal to noise", "Trust ratio", "Variance within a user"):
        assert title in hidden.text and title not in page.text
    assert (private_run / "private/diagnostics.html").stat().st_mode & 0o777 == 0o600


def test_a_page_loads_nothing(private_run):
    page = Page(private_run / "report.html")
    assert "svg" in page.tags and not page.tags & {"script", "link", "img"}
    assert all(value.startswith("#") for name, value in page.attributes if name.endswith(("href", "src")))


def test_the_figures_are_the_evaluations(private_run, tmp_path):
    run = variant(private_run, tmp_path / "run")
    speakers = [[1, 0, 0, 100, 0, 0], [29, 10, 20, 100, 0, 0]]
    change(
        run / "evaluation.json",
        wer=30,
        words=200,
        substitutions=30,
        deletions=10,
        insertions=20,
        speakers=speakers,
    )
    page = Page(fedvox.report(run, out=tmp_path / "page.html"))
    low, high = wer_interval(np.array([[1, 100], [59, 100]]))
    assert f"30.0% 95% interval {low:.1f} to {high:.1f}, over 2 speakers, who are too few" in page.text
    assert page.rows[1:4] == [
        ["Substitutions", "", "30", "15.0"],
        ["Deletions", "", "10", "5.0"],
        ["Insertions", "", "20", "10.0"],
    ]


@pytest.mark.parametrize(
    ("dev", "recorded", "said"),
    [("synthetic:dev", False, True), ("/corpus/dev.jsonl", False, False), ("/corpus/dev.jsonl", True, True)],
)
def test_synthetic_dev_speech_is_declared(private_run, tmp_path, dev, recorded, said):
    runs = [variant(private_run, tmp_path / name, **{"data.dev": dev}) for name in "ab"]
    for path in (
        [] if recorded else tmp_path.glob("*/evaluation.json")
    ):  # Commit 44156c9 stored only the name.
        evaluation = json.loads(path.read_text())
        del evaluation["synthetic"]
        path.write_text(json.dumps(evaluation))
    for chosen in (runs[:1], runs):
        assert ("synthetic speech" in Page(fedvox.report(chosen, out=tmp_path / "page.html")).text) == said


def test_without_noise_or_a_dev_set_the_diagnostics_are_on_the_page(tmp_path):
    run = fedvox.train(tiny_recipe(tmp_path), NOISELESS | {"data.dev": None}, out=tmp_path / "run")
    text = Page(run.path / "report.html").text
    assert all(
        part in text
        for part in ("No dev set", "no privacy guarantee", "Delta norm", "blocks.*.mlp_in.weight")
    )
    assert not (run.path / "private/diagnostics.html").exists()


def test_a_central_run_with_no_dev_speakers_and_its_comparison_with_a_private_one(private_run, tmp_path):
    rows = read_rows(small_manifest(tmp_path / "rows.jsonl", "dev", speakers=2))
    dev = write_rows(tmp_path / "anonymous.jsonl", [row | {"speaker": None} for row in rows])
    run = fedvox.train(tiny_recipe(tmp_path), CENTRAL | {"data.dev": dev}, out=tmp_path / "run")
    text = Page(run.path / "report.html").text
    assert all(
        part in text for part in ("Central run", "No interval", "Gradient norm", "Training loss by round")
    )

    page = Page(fedvox.report([run.path, private_run], out=tmp_path / "both.html"))
    assert page.rows[0][:2] == ["mode", "Runs"]  # Of the many settings that differ, one is enough.
    assert {row[0]: row[-1] == "no guarantee" for row in page.rows[1:3]} == {
        "central": True,
        "federated": False,
    }
    assert "2 different dev sets" in page.text and "Gradient norm" not in page.text


def test_transcripts_and_names_stay_text(private_run, tmp_path):
    run = shutil.copytree(private_run, tmp_path / "<img src=x>")
    example = {"reference": HOSTILE, "hypothesis": HOSTILE + "!"}
    listed = {kind: [example | {"utterances": 1}] for kind in ("substitutions", "deletions", "insertions")}
    change(run / "evaluation.json", examples=[example], confusions=listed)
    diagnostics = run / "private/diagnostics.json"
    diagnostics.write_text(diagnostics.read_text().replace("mlp_in", json.dumps(HOSTILE)[1:-1]))
    write_run_reports(run)
    other = variant(run, tmp_path / "other", **{"privacy.clipping": HOSTILE, "privacy.sigma": 1.0})
    both = fedvox.report([run, other], out=tmp_path / "both.html")
    for path in (run / "report.html", run / "private/diagnostics.html", both):
        page = Page(path)
        assert HOSTILE in page.text and not page.tags & {"script", "img"}


def test_mistakes(private_run, tmp_path):
    assert "holds no run" in fedvox_error("report", tmp_path / "nowhere", "--out", tmp_path / "a.html")
    with pytest.raises(fedvox.FedvoxError, match=r"ends in \.html"):
        fedvox.report(private_run, out=tmp_path / "a.pdf")
    with pytest.raises(fedvox.FedvoxError, match="no runs"):
        fedvox.report([], out=tmp_path / "a.html")
    damaged = variant(private_run, tmp_path / "damaged")
    (damaged / "evaluation.json").write_text('{"format": 1}')
    with pytest.raises(fedvox.FedvoxError, match="are damaged"):
        fedvox.report(damaged, out=tmp_path / "a.html")
