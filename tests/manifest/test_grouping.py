import pytest

from fedvox import FedvoxError
from fedvox.manifest.grouping import MOST_PUBLISHED, group_rows, publishable_groups, speakers_by_row
from fedvox.manifest.index import Manifest
from tests.builders import write_rows


@pytest.fixture
def manifest(tmp_path):
    def of(rows):
        plain = {"audio_filepath": "a.wav", "text": "yes", "duration": 1}
        return Manifest(write_rows(tmp_path / "rows.jsonl", [plain | row for row in rows]))

    return of


def listed(groups):
    return [(label, rows.tolist()) for label, rows in groups.items()]


def test_values_of_any_type_make_groups_with_the_largest_first(manifest):
    values = [0, 7, 7.0, "7", False, ["a", "é"], {"b": 1}, "North  West", " north west", 1.5]
    values += [None, "", float("nan"), []]
    assert listed(group_rows(manifest([{"site": each} for each in values] + [{}]), "site")) == [
        ("7", [1, 2, 3]),
        ("North West", [7, 8]),
        ("0", [0]),
        ("1.5", [9]),
        ('["a", "é"]', [5]),
        ("false", [4]),
        ('{"b": 1}', [6]),
        ("(not given)", [10, 11, 12, 13, 14]),
    ]


def test_speakers_are_those_who_spoke_and_their_ids_keep_their_case(manifest):
    rows = manifest([{"speaker": "x", "true_speaker": each, "iid": True} for each in "aAa"])
    assert speakers_by_row(rows) == list("aAa")
    assert listed(group_rows(rows, "speaker")) == [("a", [0, 2]), ("A", [1])]


def test_an_unknown_key_is_refused_with_those_that_are_there(manifest):
    rows = manifest([{"accent": "x", "lang": "en"}])
    with pytest.raises(FedvoxError, match=r"Did you mean 'accent'\? It can be grouped by 'accent', 'lang'\."):
        group_rows(rows, "Accents")
    with pytest.raises(FedvoxError, match="has a key 'speaker'"):
        group_rows(rows, "speaker")


def test_what_is_published_describes_no_single_speaker(manifest):
    ages = zip("aabcde", [93, 93, 21, "29", "twenties", None], strict=True)
    rows = manifest(
        [{"speaker": s, "age": age, "site": s, "gender": "f", "name": s < "c"} for s, age in ages]
    )
    found = publishable_groups(rows, speakers_by_row(rows))
    assert list(found) == ["age"]
    assert listed(found["age"]) == [("20–29", [2, 3]), ("(others)", [0, 1, 4]), ("(not given)", [5])]
    assert publishable_groups(rows, [None] * len(rows)) == {}
    rows = manifest([{"speaker": row, "age": age} for row, age in enumerate([31, 32, 33, 8, 9])])
    assert list(publishable_groups(rows, speakers_by_row(rows))["age"]) == ["0–9", "30–39"]


def test_the_smallest_of_very_many_groups_are_pooled(manifest):
    rows = manifest([{"speaker": row, "site": row // 2} for row in range(2 * MOST_PUBLISHED + 6)])
    sites = publishable_groups(rows, speakers_by_row(rows))["site"]
    assert len(sites) == MOST_PUBLISHED + 1 and len(sites["(others)"]) == 6


def test_common_voices_ages_come_in_order(manifest):
    ages = ["fifties"] * 4 + ["teens"] * 2 + ["thirties"] * 3
    rows = manifest([{"speaker": row, "age": age} for row, age in enumerate(ages)])
    assert list(publishable_groups(rows, speakers_by_row(rows))["age"]) == ["teens", "thirties", "fifties"]
