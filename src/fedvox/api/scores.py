"""Scoring a model."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict
from functools import partial
from pathlib import Path

from fedvox.decoding.settings import Guidance
from fedvox.decoding.sources import read_terms
from fedvox.errors import FedvoxError, log
from fedvox.evaluation.evidence import Evaluation, Evidence, sum_by_speaker
from fedvox.evaluation.manifests import score_manifest
from fedvox.evaluation.normalisers import choose_normaliser, normalised_terms
from fedvox.evaluation.scoring import Scored
from fedvox.evaluation.terms import TermCounts, score_terms
from fedvox.evaluation.utterance_scores import write_utterance_scores
from fedvox.federated.workers import Workers
from fedvox.manifest.grouping import group_rows, speakers_by_row
from fedvox.manifest.index import Manifest
from fedvox.manifest.synthetic import manifest_path
from fedvox.models.core.hardware import choose_device
from fedvox.models.core.model import SpeechModel
from fedvox.models.folder import ModelFolder, find_model
from fedvox.outputs import Output
from fedvox.runs.entries import note_runs
from fedvox.speech.cache import FeatureCache
from fedvox.speech.settings import CacheSettings


def evaluate(
    model: str | Path,
    manifest: str | Path,
    *,
    against: str | Path | None = None,
    by: str | None = None,
    terms: str | Path | None = None,
    out: str | Path | None = None,
    cache: bool = False,
    normaliser: str | None = None,
    language: str | None = None,
    precision: str = "float32",
    lm: str | Path | None = None,
    boost: str | Path | None = None,
    lm_weight: float | None = None,
    word_bonus: float | None = None,
    unknown_penalty: float | None = None,
    boost_weight: float | None = None,
    beam: int | None = None,
    overwrite: bool = False,
) -> Evaluation:
    """Score a run folder's, a model folder's or a Hugging Face model on every utterance of a manifest.

    `against` is another model to compare with. It gets the same normaliser, `lm` and `boost`.
    `by` is `speaker`, `lang` or a kept column such as `accent`: each of its values gets a score.
    `terms` is a file of names and terms, one a line, whose recall and false alarms are counted.
    `out` is a .jsonl file for each utterance's reference, transcript and errors.
    `overwrite` replaces that file, whoever wrote it.
    `normaliser` is basic, english or english-with-brackets. By default it suits the model and the text.
    `language` is that of a multilingual model, by default the manifest's.
    `cache` uses training's feature cache, which pays when several models are scored on one manifest.
    `lm`, `boost` and the arguments after them guide the search, as docs/how-to/transcribe.md describes.
    """
    guidance = Guidance(lm, boost, lm_weight, word_bonus, unknown_penalty, boost_weight, beam)
    note_runs(model, against)
    folder, utterances = find_model(model), Manifest(manifest_path(manifest))
    utterances.check_references()
    # Scoring may take hours, so mistakes in the other arguments are found first.
    other_folder = None if against is None else find_model(against)
    groups = None if by is None else group_rows(utterances, by)
    listed = None if terms is None else read_terms(Path(terms).expanduser())
    destination = None
    if out is not None:
        if (out := Path(out).expanduser()).suffix.lower() != ".jsonl":
            raise FedvoxError(
                f"Cannot write the utterances to {out}. Name a file that ends in .jsonl as --out."
            )
        destination = Output(
            out, "eval", [model, against, utterances.path, lm, boost, terms], overwrite
        ).check()

    def scorer(folder: ModelFolder) -> Callable[[str | None], tuple[Scored, TermCounts | None]]:
        spoken = folder.language(language, utterances.languages)
        loaded = folder.recogniser(spoken, precision, guidance, as_trained=cache)
        return partial(_score, loaded, folder.name, utterances, cache, language, listed)

    first, second = scorer(folder), scorer(other_folder) if other_folder else None
    scored, counts = first(normaliser)
    other, other_counts = second(scored.normaliser) if second else (None, None)
    if other:
        _warn_of_other_references(scored, other)
    if destination:
        write_utterance_scores(destination, utterances, scored, other)
    speakers = speakers_by_row(utterances)
    evidence = Evidence(speakers, scored.word_errors, other.word_errors if other else None)
    whole = evidence.of_all_rows()
    return Evaluation(
        **asdict(scored.score),
        speakers=whole.speakers,
        interval=whole.interval,
        against=whole.against,
        groups={label: evidence.of_rows(rows) for label, rows in groups.items()} if groups else None,
        terms=score_terms(counts, other_counts, partial(sum_by_speaker, speakers)) if counts else None,
    )


eval = evaluate  # The command's name. `evaluate` can be imported without hiding Python's own eval.


def _score(
    model: SpeechModel,
    name: str,
    manifest: Manifest,
    cache: bool,
    language: str | None,
    terms: Sequence[str] | None,
    normaliser: str | None,
) -> tuple[Scored, TermCounts | None]:
    chosen = choose_normaliser(normaliser, model.orthography, manifest, language)
    forms = normalised_terms(terms, chosen, manifest.language or language) if terms else None
    with closing(FeatureCache(CacheSettings().gigabytes if cache else 0, model.extractor)) as features:
        scored = score_manifest(model, manifest, features, Workers(device=choose_device()), chosen, name)
    return scored, TermCounts(forms, scored) if forms else None


def _warn_of_other_references(scored: Scored, other: Scored) -> None:
    if differing := [
        pair for pair in zip(scored.references, other.references, strict=True) if pair[0] != pair[1]
    ]:
        log.warning(
            f"The two models write different symbols, so {len(differing):,} references differ between them, "
            f"such as {differing[0][0]!r} and {differing[0][1]!r}. Part of the difference in WER may come "
            "from that."
        )
