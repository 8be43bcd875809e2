import pytest

import fedvox
from tests.builders import read_rows, small_manifest, tiny_recipe, write_rows
from tests.pretrained import tiny_model
from tests.reports.pages import Page, change, variant
from tests.running import public

HOSTILE = '<img/src="x">{{ 7 }}'


def group(wer, speakers, before=None, interval=None):
    against = before and {"wer": before, "difference": wer - before, "interval": interval}
    sizes = {"speakers": speakers, "utterances": 9, "too_small": speakers < 5}
    return {"wer": wer, "interval": [wer - 1, wer + 1], "against": against, **sizes}


def test_each_group_is_drawn_before_and_after_and_a_loss_is_named_at_the_top(private_run, tmp_path):
    run = variant(private_run, tmp_path / "run")
    accents = {"most": group(10, 40, 20, [-12, -8]), HOSTILE: group(50, 6, 25, [5, 45])}
    accents |= {"same": group(20, 9, 21, [-4, 2]), "few": group(40, 2, 10, [29, 31])}
    change(run / "evaluation.json", groups={"accent": accents})
    page = Page(fedvox.report(run, out=tmp_path / "page.html"))
    assert page.rows[5:9] == [
        ["most 40 speakers, 9 utterances", "", "20.0", "10.0", "−10.0 (−12.0 to −8.0)", "better"],
        [f"{HOSTILE} 6 speakers, 9 utterances", "", "25.0", "50.0", "+25.0 (+5.0 to +45.0)", "worse"],
        ["same 9 speakers, 9 utterances", "", "21.0", "20.0", "−1.0 (−4.0 to +2.0)", "not distinguishable"],
        ["few 2 speakers, 9 utterances", "", "10.0", "40.0", "+30.0", "too small to judge"],
    ]
    assert f"worse for these dev groups: accent {HOSTILE} ." in page.text and "img" not in page.tags
    assert ("style", "left: 48.1%; width: 48.1%") in page.attributes  # from 25 to 50, on a scale to 52


def test_a_run_without_the_errors_of_round_0_has_groups_without_a_comparison(private_run, tmp_path):
    run = variant(private_run, tmp_path / "run")
    change(run / "evaluation.json", groups={"age": {"teens": group(10, 40)}})
    page = Page(fedvox.report(run, out=tmp_path / "page.html"))
    assert page.rows[5] == ["teens 40 speakers, 9 utterances", "", "", "10.0", "9.0 to 11.0", ""]


def test_published_groups_come_from_dev_and_hold_no_id_and_no_path(tmp_path):
    recipe = tiny_recipe(tmp_path, rounds=1)
    users = [row | {"accent": f"secret-{n % 2}"} for n, row in enumerate(read_rows(tmp_path / "train.jsonl"))]
    write_rows(tmp_path / "train.jsonl", users)
    dev = read_rows(small_manifest(tmp_path / "dev.jsonl", "dev", speakers=5))
    for number, row in enumerate(dev):
        row |= {
            "accent": [1, 2, "secret"][number // 6],
            "site": row["speaker"],
            "source": f"secret-{number % 2}",
        }
    write_rows(tmp_path / "dev.jsonl", dev)
    run = fedvox.train(recipe, out=tmp_path / "run")
    assert {key: list(each) for key, each in run.evaluation["groups"].items()} == {
        "accent": ["1", "2", "(others)"]
    }
    files = public(run.path)
    for name in ("evaluation.json", "report.html", "metrics.jsonl"):
        assert not any(each in files[name] for each in (b"secret-", b'"secret"', b"dev-", bytes(tmp_path)))


@pytest.mark.parametrize(
    "reshaping", [{"model.keep_blocks": 1}, {"model.vocabulary": ["cat", "happy", "stop", "no"]}]
)
def test_a_reshaped_seed_model_is_not_passed_off_as_the_seed_model(tmp_path, reshaping):
    changes = {"init": tiny_model(tmp_path / "seed"), "rounds": 1, "cohort": 1, "workers": 1, "privacy": None}
    changes |= {"data.train": small_manifest(tmp_path / "users.jsonl", speakers=2), **reshaping}
    changes["data.dev"] = small_manifest(tmp_path / "dev.jsonl", "dev", speakers=1)
    run = fedvox.train("sentences-private", changes, out=tmp_path / "run")
    assert "from the model before training: " in run.verdict
