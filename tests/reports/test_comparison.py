import pytest

import fedvox
from fedvox.reports.comparison import by_round, by_setting
from fedvox.reports.groups import group_runs
from fedvox.reports.published import open_all
from tests.reports.pages import Page, variant

# Rule, sigma, server rate, and the WER of each seed.
GRID = [
    ("global", 0.1, 0.01, (30, 34)),
    ("global", 0.1, 0.02, (20, 26)),
    ("global", 0.5, 0.01, (50, 52)),
    ("dim", 0.1, 0.01, (10, 12)),
    ("dim", 0.5, 0.01, (40, 48)),
]


@pytest.fixture(scope="module")
def folder(private_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("grid")
    for number, (rule, sigma, rate, wers) in enumerate(GRID):
        for seed, wer in enumerate(wers):
            settings = {"privacy.clipping": rule, "privacy.sigma": sigma, "server.lr": rate}
            variant(private_run, folder / f"{number}-{seed}", wer, seed=seed, workers=seed + 1, **settings)
    return folder


def test_seeds_share_a_row_that_is_named_by_what_differs(folder, tmp_path):
    page = Page(fedvox.report([folder, folder / "0-0"], out=tmp_path / "page.html"))
    assert [row[:5] for row in page.rows[:6]] == [
        ["server.lr", "privacy.sigma", "privacy.clipping", "Runs", "Dev WER (%)"],
        ["0.01", "0.1", "dim", "2", "11.0 ± 1.4"],
        ["0.02", "0.1", "global", "2", "23.0 ± 4.2"],
        ["0.01", "0.1", "global", "2", "32.0 ± 2.8"],
        ["0.01", "0.5", "dim", "2", "44.0 ± 5.7"],
        ["0.01", "0.5", "global", "2", "51.0 ± 1.4"],
    ]
    assert "Tuning spends privacy" in page.text


def test_wer_against_sigma_takes_the_best_rate_and_says_so(folder):
    sigma, rate = by_setting(group_runs(open_all([folder])))
    assert sigma.steps == ["0.1", "0.5"] and "the best on dev" in sigma.note
    assert {line.name: line.points for line in sigma.lines} == {
        "dim": {0: 11, 1: 44},
        "global": {0: 23, 1: 51},
    }
    assert sigma.lines[1].ranges == {0: (20, 26), 1: (50, 52)}
    assert (rate.across, rate.lines[1].points) == ("server.lr", {0: 32, 1: 23})


def test_curves_are_means_over_seeds(folder):
    wer, _ = by_round(group_runs(open_all([folder])))
    assert [line.points[4] for line in wer.lines] == [11, 23, 32, 44, 51]


def test_paths_are_named_by_the_part_that_differs(private_run, tmp_path):
    seeds = ["/seeds/a/model", "/seeds/b/model", None]
    runs = [variant(private_run, tmp_path / str(at), at, init=init) for at, init in enumerate(seeds)]
    assert [group.label for group in group_runs(open_all(runs))] == [
        "init=a",
        "init=b",
        "init=random weights",
    ]


def test_two_models_are_named_by_what_they_are_and_share_no_line(private_run, tmp_path):
    seeds = {"openai/whisper-tiny": 0.1, str(tmp_path / "autumn/model"): 0.5}
    for number, (seed, rate) in enumerate(seeds.items()):
        settings = {"cohort": 2 + number, "server.lr": rate, "client.lr": rate, "privacy.sigma": rate}
        variant(private_run, tmp_path / f"runs/{number}", 10 + number, init=seed, **settings)
    groups = group_runs(open_all([tmp_path / "runs"]))
    assert [group.label for group in groups] == ["init=openai/whisper-tiny", "init=autumn"]
    assert not by_setting(groups)
