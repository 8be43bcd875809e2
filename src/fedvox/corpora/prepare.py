"""Writing a manifest for each split of a corpus."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from fedvox.corpora.people import People, Unmatched
from fedvox.corpora.readers import find_listings
from fedvox.corpora.readers.listing import Listing
from fedvox.corpora.readers.request import Request
from fedvox.corpora.readers.tables.columns import Columns
from fedvox.corpora.screening import BLANK, CURED_BY_ALIGNING, OUTSIDE, Screen
from fedvox.corpora.speaker_table import SpeakerTable
from fedvox.errors import FedvoxError, counts_by_reason, log
from fedvox.manifest.index import Manifest, Utterance
from fedvox.manifest.paths import absolute_from
from fedvox.manifest.rows import OWN_KEYS, parse_row, written_by_fedvox
from fedvox.manifest.segments import WINDOW_SECONDS
from fedvox.manifest.split import Summary, Tally
from fedvox.manifest.writing import write_manifest
from fedvox.outputs import Output
from fedvox.text.language import LANGUAGE_CODE
from fedvox.text.lines import read_lines

# From a manifest in which a long recording has a row for each passage of its transcript, to its segments.
# What is left out goes to the second argument: where it is, the reason, and the audio or the words.
Cutter = Callable[[Manifest, Callable[[str, str, str], None]], Iterable[Utterance]]

_ALIGN = (
    "Add --align MODEL, such as openai/whisper-small, which cuts a recording and gives each part its words"
)


@dataclass(frozen=True)
class Prepared:
    splits: dict[str, Summary]
    skipped: dict[str, int]  # Utterances by reason, over all splits.
    unmatched_speakers: Unmatched | None = None  # with a table of speakers
    aligned: dict[str, float] | None = None  # with an aligner: what it was given, and the shares that it kept


def prepare(
    source: str | Path,
    out: str | Path,
    *,
    language: str | None = None,
    corpus: str | None = None,
    verify: bool = False,
    keep: Sequence[str] = (),
    untranscribed: bool = False,
    columns: Mapping[str, str] | None = None,
    speakers: str | Path | None = None,
    cutter: Cutter | None = None,
    overwrite: bool = False,
) -> Prepared:
    """`fedvox.prepare`, with a `cutter` for long recordings in place of the name of a model."""
    source, out = Path(source).expanduser(), Path(out).expanduser()
    if language is not None and not LANGUAGE_CODE.fullmatch(language):
        raise FedvoxError(f"{language!r} is not a language code. Use one such as en, fr, hi or zh-CN.")
    keep = [keep] if isinstance(keep, str) else list(keep)
    if taken := OWN_KEYS.intersection(keep):
        raise FedvoxError(
            f"Cannot keep {min(taken)!r}: fedvox uses that key itself. "
            "Leave out that --keep, or rename the column."
        )
    roles = Columns(columns)
    table = None if speakers is None else SpeakerTable(Path(speakers).expanduser(), roles)
    listings = find_listings(
        source, Request(roles.to_keep(keep), roles, untranscribed, language, out / "audio")
    )
    roles.check_matched(source)
    sources = [*(listing.source for listing in listings if listing.source.is_file()), speakers]
    people = People(table)
    splits = [
        _Split(
            replace(listing, language=language or listing.language, corpus=corpus or listing.corpus),
            Output(out / f"{listing.name}.jsonl", "prepare", sources, overwrite, written_by_fedvox).check(),
            Screen(language or listing.language, verify, untranscribed, people, leaves_long=bool(cutter)),
        )
        for listing in listings
    ]
    with ExitStack() as pending:
        for split in splits:
            (split.stage if cutter else split.write)(split.screen.usable(split.listing.entries), pending)
            if split.screen.recordings and not overwrite:
                _refuse_other_corpus(split.output.path, split.screen.recordings)
        # Cutting may take hours, so every refusal comes first.
        there = [
            *(split.screen.columns | {*split.listing.columns} for split in splits),
            table.columns if table else (),
        ]
        if absent := set(keep).difference(*there):
            raise FedvoxError(f"{source} has no column {min(absent)!r} to keep. Check the name after --keep.")
        recordings = sum(len(split.screen.recordings) for split in splits)
        people.check_labels(recordings, Output(out / "speakers.csv", "prepare", sources))
        for split in splits:
            if cutter and split.uncut:
                split.write(iter(cutter(Manifest(split.uncut), split.screen.skip)), pending)
            split.report()
        skipped = sum((split.screen.reasons for split in splits), Counter[str]())
        summaries = {split.listing.name: split.summary for split in splits if split.summary}
        if not summaries:
            cause = f"{counts_by_reason(skipped)}; see {out}/*.skipped.txt" if skipped else "it lists none"
            raise FedvoxError(
                f"No usable utterance in {source}: {cause}. {_cure(skipped, untranscribed, bool(cutter))}."
            )
    return Prepared(summaries, dict(skipped), people.unmatched())


def _cure(skipped: Counter[str], untranscribed: bool, cutting: bool) -> str:
    if cutting:
        return "Check that each transcript is its recording's, and that the model knows their language"
    if any(reason in skipped for reason in CURED_BY_ALIGNING):
        return _ALIGN
    keeping = ", or keep audio without text with --untranscribed" * (BLANK in skipped and not untranscribed)
    return "Check that the corpus is complete" + keeping


@dataclass
class _Split:
    """A listing on its way to a manifest."""

    listing: Listing
    output: Output
    screen: Screen
    uncut: Path | None = None  # the manifest that a cutter is given
    summary: Summary | None = None

    def stage(self, utterances: Iterator[Utterance], pending: ExitStack) -> None:
        if first := next(utterances, None):
            self.uncut = Path(pending.enter_context(TemporaryDirectory()), self.output.path.name)
            self._fill(self.uncut, chain([first], utterances))

    def write(self, utterances: Iterator[Utterance], pending: ExitStack) -> None:
        """The manifest appears when `pending` closes, together with those of the other splits."""
        if first := next(utterances, None):
            tally = Tally()
            self._fill(
                pending.enter_context(self.output.file(private=True)), tally.count(chain([first], utterances))
            )
            self.summary = tally.summary(self.output.path)

    def _fill(self, path: Path, utterances: Iterable[Utterance]) -> None:
        listing = self.listing
        write_manifest(path, utterances, corpus=listing.corpus, language=listing.language, iid=listing.iid)

    def report(self) -> None:
        name, target, screen, summary = self.listing.name, self.output.path, self.screen, self.summary
        path = target.with_suffix(".skipped.txt")
        skipped = replace(self.output, path=path, is_ours=lambda _: written_by_fedvox(target))
        if screen.skipped:
            skipped.write_text("".join(screen.skipped), private=True)
            log.warning(
                "%s: skipped %s. They are listed in %s.", name, counts_by_reason(screen.reasons), path
            )
        else:
            skipped.remove()
        if screen.reasons[OUTSIDE] > (summary.utterances if summary else 0):
            log.warning(
                f"{name}: most segments lie outside their recordings. Times are read as seconds, unless a "
                "table's columns are called start_ms and end_ms."
            )
        if summary is None:
            stale = " An earlier one is still there: delete it if it is out of date." * target.exists()
            log.warning("%s has no usable utterances, so %s was not written.%s", name, target, stale)
            return
        if summary.unattributed:
            share = f"{summary.unattributed} of {summary.utterances} utterances"
            log.warning(
                f"{name}: {share} have no speaker. Federated training needs one for each. "
                f"{self.listing.speaker_help}"
            )
        if not screen.leaves_long and (
            count := screen.too_long + sum(screen.reasons[reason] for reason in CURED_BY_ALIGNING)
        ):
            log.warning(
                f"{name}: {count:,} recordings last over {WINDOW_SECONDS} s or hold several speakers, so "
                f"Whisper cannot train on them. {_ALIGN}."
            )
        if screen.cut_by_pace:
            log.warning(
                f"{name}: {screen.cut_by_pace:,} cues last over {WINDOW_SECONDS} s. They were cut at "
                "pauses, and their words divided by the pace of speech, so some may lie on the wrong side "
                f"of a cut. {_ALIGN}."
            )
        if not self.listing.language and not screen.plain_letters:
            log.warning(
                f"{name} has letters outside a-z and no language. Give --language, which decides how case "
                "and numbers are treated, and which alphabet or adapter a model uses."
            )


def _refuse_other_corpus(target: Path, recordings: set[str]) -> None:
    """Most corpora have a `train`, so an earlier manifest of that name may be another corpus's."""
    if not target.exists():
        return
    absolute = absolute_from(target.parent)
    try:
        earlier = [absolute(parse_row(line)["audio_filepath"]) for line in islice(read_lines(target), 100)]
    except ValueError:  # Damaged, so preparing it again is the cure.
        return
    if recordings.isdisjoint(earlier) and Path(earlier[0]).exists():
        raise FedvoxError(
            f"{target} already lists other recordings, such as {earlier[0]}. "
            "Choose another --out, or add --overwrite."
        )
