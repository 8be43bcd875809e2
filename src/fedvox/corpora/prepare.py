"""Writing a manifest for each split of a corpus."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

from fedvox.corpora.readers import find_listings
from fedvox.corpora.screening import BLANK, OUTSIDE, Screen
from fedvox.errors import FedvoxError, counts_by_reason, log
from fedvox.manifest.index import write_manifest
from fedvox.manifest.paths import absolute_from
from fedvox.manifest.rows import OWN_KEYS, parse_row, written_by_fedvox
from fedvox.manifest.split import Summary, Tally
from fedvox.outputs import Output
from fedvox.text.language import LANGUAGE_CODE
from fedvox.text.lines import read_lines


@dataclass(frozen=True)
class Prepared:
    splits: dict[str, Summary]
    skipped: dict[str, int]  # Utterances by reason, over all splits.


def prepare(
    source: str | Path,
    out: str | Path,
    *,
    language: str | None = None,
    corpus: str | None = None,
    verify: bool = False,
    keep: Sequence[str] = (),
    untranscribed: bool = False,
    overwrite: bool = False,
) -> Prepared:
    """Write `out/<split>.jsonl` for every split under `source`: all of them, or none.

    Args:
        source: A corpus folder, a folder above one, a table, or a NeMo or Lhotse manifest.
        out: The folder to write to. What is skipped is listed there in `<split>.skipped.txt`.
        language: A code such as "fr", in place of the one that the corpus states.
        corpus: The namespace of the speaker ids, in place of the one that the reader chooses.
        verify: Decode every clip, even where Common Voice lists its duration.
        keep: Columns to copy into the manifests, beside age, gender, accent and site.
        untranscribed: Keep audio that has no text, for a model to label, and cut it at pauses if it is long.
        overwrite: Replace a file that `prepare` did not write from these recordings, or that was edited.
    """
    source, out = Path(source).expanduser(), Path(out).expanduser()
    if language is not None and not LANGUAGE_CODE.fullmatch(language):
        raise FedvoxError(f"{language!r} is not a language code. Use one such as en, fr, hi or zh-CN.")
    keep = [keep] if isinstance(keep, str) else list(keep)
    if taken := OWN_KEYS.intersection(keep):
        raise FedvoxError(
            f"Cannot keep {min(taken)!r}: fedvox uses that key itself. "
            "Leave out that --keep, or rename the column."
        )
    listings = {out / f"{each.name}.jsonl": each for each in find_listings(source, keep, untranscribed)}
    sources = [listing.source for listing in listings.values() if listing.source.is_file()]
    outputs = {
        target: Output(target, "prepare", sources, overwrite, written_by_fedvox).check()
        for target in listings
    }

    splits: dict[str, Summary] = {}
    skipped: Counter[str] = Counter()
    absent = set(keep)
    with ExitStack() as pending:
        for target, listing in listings.items():
            spoken = language or listing.language
            screen, tally = Screen(spoken, verify, untranscribed), Tally()
            utterances = tally.count(screen.usable(listing.entries))
            if first := next(utterances, None):
                scratch = pending.enter_context(outputs[target].file(private=True))
                namespace = corpus or listing.corpus
                write_manifest(
                    scratch, chain([first], utterances), corpus=namespace, language=spoken, iid=listing.iid
                )
                if not overwrite:
                    _refuse_other_corpus(target, screen.recordings)
                splits[listing.name] = tally.summary(target)
            _report(outputs[target], screen, splits.get(listing.name), listing.speaker_help)
            if not spoken and not screen.plain_letters:
                log.warning(
                    "%s has letters outside a-z and no language. Give --language, which decides how case "
                    "and numbers are treated, and which alphabet or adapter a model uses.",
                    listing.name,
                )
            skipped += screen.reasons
            absent -= {*listing.columns, *screen.columns}
        if absent:
            raise FedvoxError(f"{source} has no column {min(absent)!r} to keep. Check the name after --keep.")
    if not splits:
        cause = f"{counts_by_reason(skipped)}; see {out}/*.skipped.txt" if skipped else "it lists none"
        cure = "Check that the corpus is complete"
        cure += ", or keep audio without text with --untranscribed" * (BLANK in skipped and not untranscribed)
        raise FedvoxError(f"No usable utterance in {source}: {cause}. {cure}.")
    return Prepared(splits, dict(skipped))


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


def _report(manifest: Output, screen: Screen, summary: Summary | None, speaker_help: str) -> None:
    target = manifest.path
    name, path = target.stem, target.with_suffix(".skipped.txt")
    skipped = replace(manifest, path=path, is_ours=lambda _: written_by_fedvox(target))
    if screen.skipped:
        skipped.write_text("".join(screen.skipped), private=True)
        log.warning("%s: skipped %s. They are listed in %s.", name, counts_by_reason(screen.reasons), path)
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
    elif summary.unattributed:
        share = f"{summary.unattributed} of {summary.utterances} utterances"
        log.warning(f"{name}: {share} have no speaker. Federated training needs one for each. {speaker_help}")
