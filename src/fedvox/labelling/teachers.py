"""Where a run's targets come from: people's transcripts, another model, or the student itself."""

import hashlib
from collections.abc import Collection
from functools import cache, cached_property, partial
from pathlib import Path

from fedvox.errors import counts_by_reason, log
from fedvox.evaluation.manifests import score_manifest
from fedvox.evaluation.normalisers import choose_normaliser
from fedvox.federated.workers import Workers
from fedvox.files import make_folder, replacing
from fedvox.labelling.journal import file_digest, open_journal
from fedvox.labelling.made_up_labels import with_made_up_labels
from fedvox.labelling.manifests import Labels, label_rows, reasons_to_drop, write_labelled
from fedvox.labelling.self_training import SelfTrainingTask
from fedvox.manifest.index import Manifest
from fedvox.models.core.model import SpeechModel
from fedvox.models.core.objective import Objective
from fedvox.models.core.transcriber import Orthography
from fedvox.models.folder import ModelFolder, find_model
from fedvox.models.huggingface.checkpoints import without_revision
from fedvox.models.task import SpeechTask, check_durations, check_transcribed, check_utterances
from fedvox.speech.cache import FeatureCache
from fedvox.speech.settings import MIN_CONFIDENCE, SELF, AugmentSettings

_WEIGHTS = (".safetensors", ".bin", ".onnx")


class Teacher:
    """No teacher: the targets are the manifest's own text. Subclasses label the rows that have none."""

    name: str | None = None  # the recipe's data.teacher, with a folder's path made absolute
    label_by: str | None = None  # what the run's statement calls it
    folder: ModelFolder | None = None  # if it is a stored model, whose privacy spend then counts
    reads_clean_clips = False  # whether training also needs each clip's features without augmentation

    @property
    def digest(self) -> str | None:
        """Tells this teacher from any other."""
        return self.name

    def check_unlabelled(self, manifest: Manifest, objective: Objective) -> None:
        """Make `check_rows` now, if it does not have to wait for `label`."""
        self.check_rows(manifest, objective)

    def check_rows(self, labelled: Manifest, objective: Objective) -> None:
        """Warn of the rows that training leaves out, and refuse a manifest that has no others."""
        check_transcribed(labelled)
        check_utterances(labelled, objective)

    def label(self, manifest: Manifest, out: Path) -> None:
        """Make the labels that are fixed before round 1, and keep them in `out`."""

    def labelled(self, manifest: Manifest, out: Path) -> Manifest:
        """The manifest to train on, once any process has called `label`."""
        return manifest

    def with_trial_labels(self, manifest: Manifest) -> tuple[Manifest, float]:
        """A quick stand-in for `labelled`, to check and time a run on, and the seconds that `label` takes."""
        return manifest, 0.0

    def task(
        self,
        labelled: Manifest,
        model: SpeechModel,
        cache: FeatureCache,
        augment: AugmentSettings,
        batch_seconds: float,
    ) -> SpeechTask:
        return SpeechTask(labelled, model, cache, augment, batch_seconds)

    def dev_wer(self, dev: Manifest, student: Orthography) -> float | None:
        """The teacher's own, which shows whether to ship it in the student's place."""
        return None


class SelfTeacher(Teacher):
    """Each user labels their clips with the weights that begin the round."""

    name, label_by, reads_clean_clips = SELF, "the model itself", True

    def __init__(self, min_confidence: float) -> None:
        self._min_confidence = min_confidence

    def check_rows(self, labelled: Manifest, objective: Objective) -> None:
        (check_durations if labelled.blank.all() else check_utterances)(labelled, objective)

    def task(
        self,
        labelled: Manifest,
        model: SpeechModel,
        cache: FeatureCache,
        augment: AugmentSettings,
        batch_seconds: float,
    ) -> SpeechTask:
        return SelfTrainingTask(labelled, model, cache, augment, batch_seconds, self._min_confidence)


class ModelTeacher(Teacher):
    """Another model labels every clip once. Its weights are loaded only when some clip needs a label."""

    name: str
    label_by: str
    folder: ModelFolder

    def __init__(
        self,
        name: str | Path,
        language: str | None,
        listed: Collection[str],
        min_confidence: float = MIN_CONFIDENCE,
        precision: str = "float32",
        device: str = "auto",
    ) -> None:
        """`language` is the one that the user states, and `listed` are those of the data."""
        self.folder = find_model(name)
        self.name = self.folder.pinned_name or str(Path(name).expanduser().absolute())
        self.label_by = without_revision(self.name)
        self._language, self._min_confidence = self.folder.language(language, listed), min_confidence
        self.load = partial(self.folder.recogniser, self._language, precision, device=device)

    @cached_property
    def digest(self) -> str:
        """Of its name on the hub, or else of its files, so that it may move."""
        parts = [self.label_by]
        if not self.folder.on_hub:
            weights = sorted(path for path in self.folder.path.iterdir() if path.suffix in _WEIGHTS)
            parts = [file_digest(path) for path in (self.folder.file(self.folder.config.name), *weights)]
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    @property
    def journal_name(self) -> str:
        """Tells this model in this language from any other."""
        return f"{self.folder.pinned_name or self.digest} {self._language}"

    def labels(self, manifest: Manifest, journal_path: Path) -> Labels:
        """A label for each row without text. Those that the journal has are not made again."""
        with open_journal(journal_path, self.journal_name) as journal:
            return label_rows(manifest, cache(self.load), journal)

    def check_unlabelled(self, manifest: Manifest, objective: Objective) -> None:
        pass

    def check_rows(self, labelled: Manifest, objective: Objective) -> None:
        check_utterances(labelled, objective)

    def label(self, manifest: Manifest, out: Path) -> None:
        """A clip whose label is dropped stays, as untranscribed, so that the speakers stay the same."""
        make_folder(out.parent, 0o700)
        labels, least = self.labels(manifest, out.with_name("journal.sqlite")), self._min_confidence
        texts = {
            row: [(clip, "" if label.reason_to_drop(least) else label.text) for clip, label in clips]
            for row, clips in labels.items()
        }
        with replacing(out, private=True) as scratch:
            write_labelled(scratch, manifest, texts, self.label_by)
        reasons = reasons_to_drop(labels, least)
        log.info(
            f"Labels kept: {reasons['']:,}. Dropped: {counts_by_reason(reasons)}. Keep these counts private."
        )

    def labelled(self, manifest: Manifest, out: Path) -> Manifest:
        return Manifest(out)

    def with_trial_labels(self, manifest: Manifest) -> tuple[Manifest, float]:
        if not manifest.blank.any():
            return manifest, 0.0
        return with_made_up_labels(manifest, self.load(), self.label_by, self._min_confidence)

    def dev_wer(self, dev: Manifest, student: Orthography) -> float:
        model = self.load()
        # With the student's normaliser, so that the two can be compared.
        normaliser = choose_normaliser(choose_normaliser(None, student, dev).name, model.orthography, dev)
        no_cache = FeatureCache(0, model.extractor)
        wer = score_manifest(model, dev, no_cache, Workers(), normaliser, "the teacher").score.wer
        log.info(f"The teacher's own dev WER is {wer:.1f}.")
        return wer


def choose_teacher(
    name: str | Path | None,
    language: str | None,
    listed: Collection[str],
    min_confidence: float,
    precision: str,
    device: str,
) -> Teacher:
    """The one that a recipe's data.teacher names."""
    if not name:
        return Teacher()
    if name == SELF:
        return SelfTeacher(min_confidence)
    return ModelTeacher(name, language, listed, min_confidence, precision, device)
