"""Writing a model into a folder of its own, for transformers or for another runtime."""

import shutil
from pathlib import Path

from fedvox.decoding.sources import read_terms
from fedvox.errors import FedvoxError, log
from fedvox.files import write_json, write_text
from fedvox.models.core.family import FORMAT, WEIGHTS, CarryTerms, Runtime
from fedvox.models.core.model import SpeechModel
from fedvox.models.families import FAMILIES
from fedvox.models.folder import DESCRIPTION, ExportFolder, ModelFolder
from fedvox.models.huggingface.loading import forget_language_model
from fedvox.outputs import Output
from fedvox.plugins import require, suggestion
from fedvox.runs.earlier_models import remember_copy
from fedvox.runs.lineage import statement_of
from fedvox.runs.model_card import (
    EXAMPLE,
    TRAINING_CARD,
    export_card,
    privacy_section,
    privacy_summary,
    with_terms_section,
)

HUGGINGFACE = "huggingface"


def export(
    source: ModelFolder,
    out: Path,
    format: str,
    int8: bool,
    language: str | None,
    overwrite: bool,
    boost: Path | None,
) -> None:
    """The folder appears whole or not at all."""
    _check_request(source, format, int8)
    boost = boost or (source.terms if source.terms.is_file() else None)
    terms, carry_terms = (read_terms(boost), _carrier(source, format)) if boost else ([], None)
    holds_model = (out / DESCRIPTION).is_file() or (out / WEIGHTS).is_file()
    if out.is_dir() and any(out.iterdir()) and not holds_model:  # Even --overwrite deletes no other folder.
        raise FedvoxError(f"{out} is not an empty folder, and holds no export. Choose a new --out.")
    purpose = "export", source.path.resolve(), format, int8, language
    output = Output(out, purpose, [source.path, boost], overwrite).check(folder=True)
    _check_statement(source)
    model = _load(source, language)  # A damaged model is not handed on.
    with output.folder() as folder:
        if format == HUGGINGFACE:
            _write_for_transformers(source, model, folder)
        else:
            _write_for_runtime(source, model, folder, format, int8)
        if carry_terms:
            target, means = ModelFolder(folder), carry_terms(model, folder, terms)
            write_text(target.terms, "".join(f"{term}\n" for term in terms))
            write_text(target.card, with_terms_section(target.card.read_text("utf-8"), len(terms), means))
    remember_copy(source, out)


def _carrier(source: ModelFolder, format: str) -> CarryTerms:
    """What makes the format's runtime favour terms. Where nothing does, they would be lost in silence."""
    family = source.family
    carriers = {HUGGINGFACE: family.carry_terms} | {
        name: runtime.carry_terms for name, runtime in family.runtimes.items()
    }
    if carrier := carriers[format]:
        return carrier
    able = [f"Use --format {name}" for name in carriers if carriers[name]]
    raise FedvoxError(
        f"With --format {format}, the runtime has no way to make a {family.title} model favour terms. "
        f"{able[0] if able else 'Leave out --boost, and give it to `fedvox transcribe`'}."
    )


def _check_request(source: ModelFolder, format: str, int8: bool) -> None:
    """All that can be refused before the model is loaded."""
    formats = [HUGGINGFACE, *sorted({name for family in FAMILIES.values() for name in family.runtimes})]
    if format not in formats:
        raise FedvoxError(
            f"There is no format {format!r}.{suggestion(format, formats)} Choose from {', '.join(formats)}."
        )
    if isinstance(source, ExportFolder):
        raise FedvoxError(
            f"{source.name} is an export for {source.runtime.title} already. Name the run or the model that "
            "it was made from."
        )
    family = source.family
    if format in family.runtimes:
        for library in family.runtimes[format].libraries:
            require(library, format, f"An export for {family.runtimes[format].title}")
    elif format != HUGGINGFACE:
        raise FedvoxError(
            f"{source.name} is a {family.title} model, which cannot be exported with --format {format}. "
            f"Use --format {[*family.runtimes, HUGGINGFACE][0]}."
        )
    elif family.library != "transformers":
        raise FedvoxError(
            f"{source.name} is not a Hugging Face model, so transformers could not load it. Use --format "
            "onnx, or copy that folder as it is and use it with fedvox."
        )
    elif int8:
        raise FedvoxError("--int8 needs --format onnx, or --format ctranslate2 for Whisper.")


def _check_statement(source: ModelFolder) -> None:
    try:
        privacy_section(statement_of(source))
    except (KeyError, TypeError, ValueError, AttributeError):
        raise FedvoxError(
            f"{source.privacy} is damaged, so the model's privacy spend is unknown. Restore it."
        ) from None


def _load(source: ModelFolder, language: str | None) -> SpeechModel:
    chosen = source.language(language, ())
    settings = source.settings(chosen)
    if language and settings.language not in (None, chosen) and statement_of(source) is not None:
        raise FedvoxError(
            f"{source.name} was trained for the language {settings.language!r}, which its export keeps. "
            "Leave out --language."
        )
    return source.load(settings.model_copy(update={"language": chosen or settings.language})).eval()


def _write_for_transformers(source: ModelFolder, model: SpeechModel, folder: Path) -> None:
    if statement_of(source) is not None and source.config.is_file():  # not an adapter, nor on the hub
        for path in source.path.iterdir():
            if path.is_file() and not path.name.startswith("."):
                shutil.copy(path, folder)
    else:
        source.family.save(model, folder, False)
        _write_statement(source, model, folder, None, False)
    forget_language_model(folder)  # The copied files may name one.


def _write_for_runtime(
    source: ModelFolder, model: SpeechModel, folder: Path, format: str, int8: bool
) -> None:
    runtime, statement = source.family.runtimes[format], statement_of(source)
    log.info(f"Converting {source.name} for {runtime.title}.")
    runtime.convert(model, folder, int8, privacy_summary(statement))
    shutil.copy(runtime.example, folder / EXAMPLE)
    _write_statement(source, model, folder, runtime, int8)
    description = {"format": FORMAT, "runtime": format, "int8": int8, "trained": statement is not None}
    # Nothing of an export is trained, so it has no frozen part either.
    write_json(folder / DESCRIPTION, description | {"model": model.settings.model_dump(exclude={"train"})})


def _write_statement(
    source: ModelFolder, model: SpeechModel, folder: Path, runtime: Runtime | None, int8: bool
) -> None:
    """privacy.json and the card, beside the card that tells how the model was trained."""
    target, statement = ModelFolder(folder), statement_of(source)
    has_training_card = statement is not None and source.card.is_file()
    if statement is not None:
        write_json(target.privacy, statement)
    if has_training_card:
        shutil.copy(source.card, folder / TRAINING_CARD)
    # A folder's path may tell of its owner, so only its last part is published.
    origin = source.path.resolve().name if source.path.is_dir() else source.name
    write_text(
        target.card,
        export_card(model.settings, source.family, runtime, int8, statement, origin, has_training_card),
    )
