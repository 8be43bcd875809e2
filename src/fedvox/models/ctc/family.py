"""The record of Hugging Face CTC models, and their export to ONNX."""

from pathlib import Path
from types import SimpleNamespace

from fedvox.models.core.family import Config
from fedvox.models.core.model import SpeechModel
from fedvox.models.ctc.model import CtcModel
from fedvox.models.ctc.tokens import CtcTokens
from fedvox.models.huggingface.library import transformers_for
from fedvox.models.huggingface.loading import pretrained_family
from fedvox.models.onnx.conversion import convert, onnx_export_format
from fedvox.models.onnx.front_ends import front_end_of
from fedvox.models.onnx.model import OnnxModel
from fedvox.speech.settings import ModelSettings

_TOKENIZER = "tokenizer"  # a folder in an export


def _recognises(config: Config) -> bool:
    with transformers_for(str(config.get("model_type"))) as library:
        return config.get("model_type") in library.models.auto.modeling_auto.MODEL_FOR_CTC_MAPPING_NAMES


def _to_onnx(model: SpeechModel, folder: Path, int8: bool, privacy: str) -> None:
    assert isinstance(model, CtcModel)
    _, preprocessor, tokenizer = model.parts
    # SentencePiece marks the start of a word with ▁. The blank and the special tokens write nothing.
    texts = {number: token.replace("▁", " ") for token, number in tokenizer.get_vocab().items()}
    texts |= dict.fromkeys([*tokenizer.all_special_ids, model.symbols.blank], "") | {model.symbols.space: " "}
    symbols = [texts.get(number, "") for number in range(model.outputs)]
    convert(model, front_end_of(preprocessor), symbols, folder, int8, privacy, "Use --format huggingface")
    tokenizer.save_pretrained(folder / _TOKENIZER)


def _from_onnx(settings: ModelSettings, folder: Path) -> SpeechModel:
    model = OnnxModel(settings, folder)
    with transformers_for(str(folder)) as library:
        tokenizer = library.AutoTokenizer.from_pretrained(folder / _TOKENIZER, trust_remote_code=False)
        model.symbols = CtcTokens(
            tokenizer, SimpleNamespace(vocab_size=model.outputs, pad_token_id=model.blank)
        )
    return model


CTC = pretrained_family("CTC", CtcModel, _recognises, {"onnx": onnx_export_format(_to_onnx, _from_onnx)})
