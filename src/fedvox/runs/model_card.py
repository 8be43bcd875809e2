"""The README.md of a trained model, and of an export."""

from typing import Any

from fedvox.manifest.synthetic import PREFIX
from fedvox.models.core.family import Family, Runtime
from fedvox.models.folder import TERMS
from fedvox.models.huggingface.checkpoints import on_hub
from fedvox.runs.checkpoint import RunState
from fedvox.runs.specification import RunSpec
from fedvox.speech.settings import ModelSettings

EXAMPLE, TRAINING_CARD = "transcribe.py", "TRAINING.md"  # in an export's folder
_NEVER_TRAINED = (
    "fedvox never trained this model, and only converted it. "
    "It makes no claim about the privacy of the speakers that the model was trained on."
)


def model_card(spec: RunSpec, state: RunState, privacy: dict[str, Any], family: Family) -> str:
    model, recipe, score = spec.recipe.model, spec.recipe, state.scores.evaluation
    use = (
        "`transformers.pipeline` or " * (family.library == "transformers")
        + "`fedvox transcribe FOLDER AUDIO`"
    )
    stages = ["training without noise on speakers who consented to that"] * bool(recipe.data.public)
    stages += [f"{state.round:,} rounds of {recipe.mode} training"] * bool(state.round)
    lines = [
        _front_matter(family.library, family),
        "# A speech recogniser trained with fedvox\n",
        f"A {family.title} model for 16 kHz audio, after {', and then '.join(stages)}. "
        f"{spec.parameters:,} of its parameters were trained. Use it with {use}.\n",
    ]
    if recipe.init and on_hub(recipe.init):
        lines.append(f"It started from `{recipe.init}`, whose licence and credit carry over.\n")
    lines += _credit(family) + _labelling_notice(privacy) + _licences(privacy)
    if model.language:
        lines.append(f"It was trained for the language `{model.language}`.\n")
    if model.vocabulary:
        lines.append(f"It writes only these words: {', '.join(model.vocabulary)}.\n")
    if state.round and (spec.purpose.synthetic or recipe.data.train.startswith(PREFIX)):
        lines.append("This run trained on synthetic speech.\n")
    if score:
        kind = "synthetic " * score["synthetic"]
        lines.append(
            f"Its WER is {score['wer']:.1f}% on the {score['utterances']:,} {kind}utterances "
            f"of the dev set, with the {score['normaliser']} normaliser.\n"
        )
        if "public_wer" in score:
            lines.append(f"After the public speakers alone, it was {score['public_wer']:.1f}%.\n")
        if "teacher_wer" in score:
            lines.append(f"The teacher's own WER there is {score['teacher_wer']:.1f}%.\n")
    return "\n".join([*lines, privacy_section(privacy)])


def export_card(
    settings: ModelSettings,
    family: Family,
    runtime: Runtime | None,
    int8: bool,
    privacy: dict[str, Any] | None,
    origin: str,
    has_training_card: bool,
) -> str:
    """Without a `runtime` it is for transformers. Without `privacy`, fedvox has never trained the model."""
    library = runtime.title.lower() if runtime else "transformers"
    lines = [
        _front_matter(library, family),
        f"# A speech recogniser {'trained' if privacy else 'converted'} with fedvox\n",
        f"A {family.title} model for 16 kHz audio, for {runtime.title if runtime else library}, "
        f"with {'int8' if int8 else 'float32'} weights.\n",
    ]
    if has_training_card:
        lines.append(
            f"[{TRAINING_CARD}]({TRAINING_CARD}) is the card of the model that it was made from. The licence "
            "and credit named there carry over, and a WER there was measured before the export.\n"
        )
    else:
        lines.append(f"It was made from `{origin}`, whose licence and credit carry over.\n")
    lines += _credit(family) + _labelling_notice(privacy or {})
    if settings.language:
        lines.append(f"It was exported for the language `{settings.language}`.\n")
    if runtime:
        lines += [
            f"`{EXAMPLE}` needs neither PyTorch nor fedvox:\n",
            f"```sh\npip install {runtime.example_needs}\npython {EXAMPLE} recording.wav\n```\n",
        ]
    else:
        lines.append("Use it with `transformers.pipeline`.\n")
    lines.append("`fedvox eval FOLDER MANIFEST` scores these very files.\n")
    return "\n".join([*lines, privacy_section(privacy)])


def _front_matter(library: str, family: Family) -> str:
    licence = f"license: {family.licence}\n" if family.licence else ""
    return f"---\nlibrary_name: {library}\npipeline_tag: automatic-speech-recognition\n{licence}---\n"


def _credit(family: Family) -> list[str]:
    return [f"{family.credit}\n"] if family.credit else []


def with_terms_section(card: str, count: int, means: str) -> str:
    """An export's card, in which this takes the place of any earlier section on terms."""
    heading = "\n## Terms\n"
    return (
        f"{card.partition(heading)[0]}{heading}\nIt favours the {count:,} terms in `{TERMS}`. {means} "
        "`fedvox eval` and `fedvox transcribe` favour them with their own search.\n\n**This list is "
        "published with the model.** No privacy guarantee covers it, so it must hold nothing that was "
        "taken from a protected speaker.\n"
    )


def _labelling_notice(privacy: dict[str, Any]) -> list[str]:
    names = ", ".join(map(_code, privacy.get("labelled_by", ())))
    notice = (
        f"Its training text was model-labelled by {names}, wherever no person had transcribed or timed it.\n"
    )
    return [notice] if names else []


def _licences(privacy: dict[str, Any]) -> list[str]:
    rows = [
        f"- {_code(link['model'])}, a {link['role']}: {_code(link['licence'] or 'no licence is stated')}\n"
        for link in privacy["licences"]
    ]
    return ["The licences of the models before it carry over:\n\n" + "".join(rows)] if rows else []


def _code(name: str) -> str:
    """A name may come from a manifest or from another card, so it cannot leave its code span."""
    return f"`{' '.join(name.replace('`', ' ').split())}`"


def privacy_summary(privacy: dict[str, Any] | None) -> str:
    return _NEVER_TRAINED if privacy is None else privacy["summary"]


def privacy_section(privacy: dict[str, Any] | None) -> str:
    lines = ["## Privacy\n", privacy_summary(privacy) + "\n"]
    if privacy and privacy["epsilon"] is not None:
        lineage, bands = privacy["lineage"], privacy["bands"]
        counted, set_aside = (  # A population of 1 marks a noised count, which is no round.
            sum(spend["rounds"] for spend in lineage[key] if spend["population"] > 1)
            for key in ("inherited", "set_aside")
        )
        earlier = "the seed model" + " and the teacher" * bool(privacy.get("labelled_by"))
        adapts = " at first. The multiplier also covers the votes that adapt the bound"
        lines += [
            f"- Unit: {privacy['unit']}.",
            f"- Adjacency: {privacy['adjacency']}.",
            "- Sampling: none. Every user takes part in every round."
            if privacy["cohort"] == privacy["population"]
            else f"- Sampling: {privacy['sampling']}, a cohort of {privacy['cohort']:,} "
            f"from {privacy['population']:,}.",
            f"- Noise: Gaussian, multiplier {privacy['noise_multiplier']:.5g}, "
            f"on deltas clipped to {privacy['clip']:g}{adapts * bool(privacy['adaptive_clip'])}.",
            *([f"- Bands of correlated noise: {bands}."] if bands > 1 else []),
            *[
                f"- The population is a count with noise of deviation {count['noise_multiplier']:g}, which "
                "epsilon covers."
                for count in privacy["ledger"].get("counts", ())
            ],
            f"- Accountant: {privacy['accountant'].upper()}. "
            "Epsilon is that of the rounds trained, not extrapolated.",
            f"- Rounds of {earlier} that count in epsilon: {counted:,}. On other speakers: {set_aside:,}.",
            f"- Overlap of the users with the speakers of {earlier}: {lineage['seed_overlap']}.",
            f"- Trusted: {privacy['trusted']}\n",
            "Not covered:\n",
            *(f"- {item}" for item in privacy["not_covered"]),
        ]
    return "\n".join(lines) + "\n"
