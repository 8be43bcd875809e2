import os
import sqlite3
import stat
from contextlib import closing

import numpy as np
import pytest
import soundfile

from fedvox.manifest.index import Utterance
from fedvox.speech.cache import FeatureCache


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDVOX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def decoded(monkeypatch):
    calls, read = [], Utterance.samples
    monkeypatch.setattr(Utterance, "samples", lambda clip: calls.append(clip) or read(clip))
    return calls


def clip(path, seed):
    soundfile.write(path, np.random.default_rng(seed).uniform(-0.5, 0.5, 16000), 16000)
    return Utterance(str(path), "", 1.0)


def test_a_run_says_how_far_it_has_filled_the_cache(tmp_path, folder, monkeypatch, caplog):
    monkeypatch.setattr("fedvox.progress._SECONDS_BETWEEN_LINES", 0)
    caplog.set_level("INFO", "fedvox")
    clips, cache = [clip(tmp_path / f"{n}.wav", n) for n in range(2)], FeatureCache(1, needed_bytes=500_000)
    for each in (FeatureCache(0, needed_bytes=500_000), cache, cache):
        each.features(clips)
    assert len(caplog.messages) == 2 and caplog.messages[1].endswith("the run's features take 0.5 MB.")


def test_a_clip_is_decoded_once_and_the_cache_changes_nothing(tmp_path, folder, decoded):
    utterance = clip(tmp_path / "a.wav", 0)
    plain = FeatureCache(0).features([utterance])[0]
    assert not folder.exists()
    assert all(np.array_equal(FeatureCache(1).features([utterance])[0], plain) for _ in range(3))
    assert len(decoded) == 2
    assert stat.S_IMODE(next(folder.glob("*.sqlite")).stat().st_mode) == 0o600


def test_an_edited_file_is_decoded_again_even_with_its_old_size_and_time(tmp_path, folder):
    path, cache = tmp_path / "a.wav", FeatureCache(1)
    old, before = cache.features([clip(path, 0)])[0], path.stat()
    edited = clip(path, 1)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert np.array_equal(cache.features([edited])[0], FeatureCache(0).features([edited])[0])
    assert not np.array_equal(cache.features([edited])[0], old)


def test_the_oldest_clips_make_room(tmp_path, folder, decoded):
    cache, clips = FeatureCache(200e-6), [clip(tmp_path / f"{n}.wav", n) for n in range(50)]
    for utterance in [*clips, clips[-1], clips[0]]:
        cache.features([utterance])
    cache.close()
    assert len(decoded) == 51
    assert next(folder.glob("*.sqlite")).stat().st_size < 240_000


def test_a_broken_cache_is_named_and_left_out(tmp_path, folder, caplog):
    FeatureCache(1).close()
    path, utterance = next(folder.glob("*.sqlite")), clip(tmp_path / "a.wav", 0)
    path.write_bytes(b"not a database" * 1000)
    assert np.array_equal(FeatureCache(1).features([utterance])[0], FeatureCache(0).features([utterance])[0])
    assert str(path) in caplog.text


@pytest.mark.parametrize("damage", ["zeroblob(length(frames))", "substr(frames, 161)", "x''", "'text'"])
def test_a_damaged_entry_is_extracted_again(tmp_path, folder, decoded, caplog, damage):
    cache, utterance = FeatureCache(1), clip(tmp_path / "a.wav", 0)
    sound = cache.features([utterance])[0]
    with closing(sqlite3.connect(next(folder.glob("*.sqlite")), isolation_level=None)) as database:
        database.execute(f"UPDATE features SET frames = {damage}")
    assert all(np.array_equal(cache.features([utterance])[0], sound) for _ in range(2))
    assert len(decoded) == 2 and "damaged entries" in caplog.text


def test_a_cache_too_small_for_its_run_evicts_nothing_and_keeps_what_fits(tmp_path, folder):
    theirs, ours = ([clip(tmp_path / f"{name}{n}.wav", n) for n in range(20)] for name in "ab")
    other_run, needed = FeatureCache(1), 20 * 16_000
    other_run.features(theirs[:4])
    small = FeatureCache(240e-6, needed_bytes=needed)
    expected = small.uncached_share(ours)
    for _ in range(2):
        small.features(ours)
    kept = list(map(small.holds, ours))
    assert kept == sorted(kept, reverse=True) and 0.3 < expected == pytest.approx(1 - np.mean(kept), abs=0.1)
    FeatureCache(1e-6, needed_bytes=needed).features(ours)
    assert all(map(other_run.holds, theirs[:4]))


def test_any_size_is_a_bound(tmp_path, folder):
    cache, utterance = FeatureCache(1e300), clip(tmp_path / "a.wav", 0)
    cache.features([utterance])
    assert cache.holds(utterance)
