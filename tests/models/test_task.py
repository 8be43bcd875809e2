import numpy as np
import soundfile

from fedvox.manifest.index import Manifest, Utterance
from fedvox.manifest.writing import write_manifest
from fedvox.models.core.model import SpeechModel
from fedvox.models.task import SpeechTask
from fedvox.speech.cache import FeatureCache
from fedvox.speech.settings import AugmentSettings, ModelSettings


def task(folder, durations, **augment):
    soundfile.write(folder / "a.wav", np.random.default_rng(0).uniform(-0.5, 0.5, 32 * 16000), 16000)
    rows = [Utterance(str(folder / "a.wav"), "go", seconds, "ann", 0.0) for seconds in durations]
    write_manifest(folder / "m.jsonl", rows)
    return SpeechTask(
        Manifest(folder / "m.jsonl"),
        SpeechModel(ModelSettings()),
        FeatureCache(0),
        AugmentSettings(**augment),
        4,
    )


def test_a_pass_holds_each_clip_once_in_batches_of_limited_seconds_and_none_over_30_s(tmp_path):
    batches = task(tmp_path, [1, 2, 3, 1.5, 0.5, 6, 31]).batches("ann", 0, np.random.default_rng(0))
    seconds = [[(frames + 2) / 100 for frames in batch.lengths] for batch in batches]
    assert sorted(each for batch in seconds for each in batch) == [0.5, 1, 1.5, 2, 3, 6]
    assert all(sum(batch) <= 4 or batch == [6] for batch in seconds)
    assert len(seconds) < 6


def test_specaugment_can_start_late(tmp_path):
    late = task(tmp_path, [1], start=5)
    plain, before, after = (
        late.batch_of([late.manifest[0]], number, np.random.default_rng(number)).features
        for number in (0, 4, 5)
    )
    assert np.array_equal(plain, before)
    assert (after.std(axis=0) < 1e-6).any()  # a masked band
    np.testing.assert_allclose([after.mean(), after.std()], [0, 1], atol=1e-4)


def test_a_clip_has_a_few_perturbed_copies_whatever_its_row(tmp_path):
    def copies(durations, row):
        made = task(tmp_path, durations, frequency_masks=0, time_masks=0, speed=0.1, snr=10, copies=3)
        made.cache = FeatureCache(1)
        batches = (made.batch_of([made.manifest[row]], 0, np.random.default_rng(seed)) for seed in range(30))
        found = {batch.features.tobytes() for batch in batches}
        assert not made.cache.holds(made.manifest[row])  # so a clean clip is never scored with these
        made.cache.close()
        return found

    alone = copies([1], 0)
    assert len(alone) == 3 and copies([2, 3, 1], 2) == alone
