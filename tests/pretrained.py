"""Tiny random Hugging Face models, saved as their publishers save them."""

import json
import string

import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders
from tokenizers.models import BPE
from tokenizers.pre_tokenizers import ByteLevel, Metaspace

from fedvox.models.families import FAMILIES
from fedvox.models.folder import save_model
from fedvox.models.transformer.family import build_model
from fedvox.speech.settings import ModelSettings

# As in many community models, the blank stands neither first nor last.
TOKENS = [*string.ascii_uppercase[:20], "<pad>", *string.ascii_uppercase[20:], "'", "|", "<unk>"]
BLANK = TOKENS.index("<pad>")
_BLOCKS = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 24}
_WAVES = _BLOCKS | {
    "conv_dim": [8, 8, 8],
    "conv_stride": [10, 8, 4],
    "conv_kernel": [10, 8, 4],
    "num_conv_pos_embeddings": 4,
    "num_conv_pos_embedding_groups": 2,
}
KINDS = {
    "wav2vec2": ("wav2vec2", _WAVES),
    "stable": ("wav2vec2", _WAVES | {"do_stable_layer_norm": True, "feat_extract_norm": "layer"}),
    "adapter": ("wav2vec2", _WAVES | {"add_adapter": True, "num_adapter_layers": 1}),
    "hubert": ("hubert", _WAVES),
    "stable-hubert": ("hubert", _WAVES | {"do_stable_layer_norm": True, "conv_pos_batch_norm": True}),
    "wavlm": ("wavlm", _WAVES),
    "stable-wavlm": ("wavlm", _WAVES | {"do_stable_layer_norm": True}),
    "data2vec": ("data2vec-audio", _WAVES),
    "unispeech": ("unispeech", _WAVES),
    "unispeech-sat": ("unispeech-sat", _WAVES),
    "conformer": ("wav2vec2-conformer", _WAVES | {"conv_depthwise_kernel_size": 3}),
    "sew": ("sew", _WAVES),
    "lasr": (
        "lasr_ctc",
        {"encoder_config": _BLOCKS | {"num_key_value_heads": 2, "subsampling_conv_channels": 4}},
    ),
    "w2v-bert": ("wav2vec2-bert", _BLOCKS | {"conv_depthwise_kernel_size": 3, "output_hidden_size": 16}),
}
# These differ from the others only in what an export has to trace.
RARE_KINDS = {
    "rotary": ("wav2vec2-conformer", KINDS["conformer"][1] | {"position_embeddings_type": "rotary"}),
    "sew-d": ("sew-d", _WAVES),
    "parakeet": ("parakeet_ctc", {"encoder_config": _BLOCKS | {"subsampling_conv_channels": 4}}),
}


def tiny_model(folder, kind="wav2vec2", seed=0, blocks=3, tokens=TOKENS, **settings):
    model_type, shape = (KINDS | RARE_KINDS)[kind]
    shape = shape if blocks == 3 else shape | {"num_hidden_layers": blocks}
    folder.mkdir(parents=True)
    head = {"vocab_size": len(tokens), "pad_token_id": tokens.index("<pad>")}
    config = transformers.AutoConfig.for_model(model_type, **head | shape | settings)
    torch.manual_seed(seed)
    network = transformers.AutoModelForCTC.from_config(config)
    with torch.no_grad():  # The usual start is so small that every frame would get the same symbol.
        for parameter in network.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.2)
    network.save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps({token: n for n, token in enumerate(tokens)}))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"), bos_token=None, eos_token=None)
    tokenizer.save_pretrained(folder)
    if kind == "lasr":
        transformers.LasrFeatureExtractor().save_pretrained(folder)
    elif kind == "parakeet":
        transformers.ParakeetFeatureExtractor().save_pretrained(folder)
    elif kind == "w2v-bert":
        transformers.SeamlessM4TFeatureExtractor().save_pretrained(folder)
    else:
        transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    return folder


def tiny_teacher(folder, seed=0):
    """A CTC model that writes about as many letters as speech has. They are random, and it is unsure."""
    network = transformers.AutoModelForCTC.from_pretrained(tiny_model(folder, seed=seed))
    with torch.no_grad():
        logits = network(torch.randn(1, 32000)).logits[0]
        network.lm_head.bias[BLANK] += (logits.amax(1) - logits[:, BLANK]).quantile(0.7)
    network.save_pretrained(folder)
    return folder


def tiny_mms(folder):
    """A model with English weights, and with an adapter, a head and a vocabulary for each language."""
    letters = {"eng": "abcdefghijklmnopqrstuvwxyz|", "fra": "|éèzyxwvutsrqponmlkjihgfedcba"}
    letters |= {"srp-script_latin": "|dač", "srp-script_cyrillic": "|да", "cmn-script_simplified": "|你好"}
    tokens = {code: ["<pad>", "<s>", "</s>", "<unk>", *each] for code, each in letters.items()}
    tiny_model(folder, "stable", tokens=tokens["eng"], adapter_attn_dim=4)
    adapters = transformers.AutoModelForCTC.from_pretrained(folder)._get_adapters()
    for code, listed in tokens.items():
        bias = -100.0 * (torch.arange(len(listed)) < 5)  # so that it writes letters
        own = {"lm_head.weight": torch.randn(len(listed), 16), "lm_head.bias": bias}
        weights = {name: torch.randn_like(each) for name, each in adapters.items()} | own
        save_file(adapters if code == "eng" else weights, folder / f"adapter.{code}.safetensors")
    vocabularies = {code: {token: n for n, token in enumerate(each)} for code, each in tokens.items()}
    (folder / "vocab.json").write_text(json.dumps(vocabularies))
    transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"), target_lang="eng").save_pretrained(folder)
    return folder


WINDOW = 3  # seconds that a tiny Whisper hears
POSITIONS = 48  # tokens that it reads
_WORDS = ["yes", "Yes", "no", "No", "paris", "Paris", "left", "right", "up", "down"]


def tiny_whisper(folder, multilingual=True, bins=80, seed=0, real_limits=False):
    """Its tokens are the bytes and a few words. As in the real ones, the end token is also the pad token.

    With `real_limits` it has the window, the positions and the special tokens that faster-whisper assumes.
    """
    window, positions = (30, 448) if real_limits else (WINDOW, POSITIONS)
    folder.mkdir(parents=True)
    merges = list(dict.fromkeys(("Ġ" + word[:n], word[n]) for word in _WORDS for n in range(len(word))))
    pieces = [*sorted(ByteLevel.alphabet()), *map("".join, merges), "<|endoftext|>"]
    tokenizer = transformers.WhisperTokenizer(
        vocab={piece: n for n, piece in enumerate(pieces)}, merges=merges, pad_token="<|endoftext|>"
    )
    names = [
        "startoftranscript",
        "en",
        "zh",
        "de",
        "fr",
        "translate",
        "transcribe",
        "startofprev",
        *["startoflm", "nospeech"] * real_limits,
        "notimestamps",
    ]
    tokenizer.add_special_tokens({"extra_special_tokens": [f"<|{name}|>" for name in names]})
    tokenizer.add_tokens([f"<|{step * 0.02:.2f}|>" for step in range(50 * WINDOW + 1)])
    ids = {name: tokenizer.convert_tokens_to_ids(f"<|{name}|>") for name in ["endoftext", *names]}
    ends = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], ids["endoftext"])
    shared = ends | {"decoder_start_token_id": ids["startoftranscript"]}
    sizes = {"layers": 3, "attention_heads": 2, "ffn_dim": 24}
    config = transformers.WhisperConfig(
        vocab_size=len(tokenizer),
        num_mel_bins=bins,
        d_model=48,
        max_source_positions=50 * window,
        max_target_positions=positions,
        begin_suppress_tokens=None,
        **{f"{part}_{key}": value for part in ("encoder", "decoder") for key, value in sizes.items()},
        **shared,
    )
    torch.manual_seed(seed)
    network = transformers.WhisperForConditionalGeneration(config)
    with torch.no_grad():  # From the usual start it would write one token again and again.
        for parameter in network.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.3)
        network.model.decoder.embed_positions.weight.mul_(20)
    languages = {
        "lang_to_id": {f"<|{code}|>": ids[code] for code in ("en", "zh", "de", "fr")},
        "task_to_id": {task: ids[task] for task in ("translate", "transcribe")},
        "forced_decoder_ids": [[1, None], [2, ids["transcribe"]]],
    }
    # A random model would write bytes that are no text, and timestamps.
    words = {n for n, piece in enumerate(pieces) if piece.isascii() or piece.startswith("Ġ")}
    network.generation_config = transformers.GenerationConfig(
        max_length=positions,
        is_multilingual=multilingual,
        no_timestamps_token_id=ids["notimestamps"],
        suppress_tokens=sorted(set(range(len(tokenizer))) - words),
        begin_suppress_tokens=[ids["endoftext"]],
        alignment_heads=[[1, 0], [2, 1]],
        **(languages if multilingual else {}),
        **shared,
    )
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    transformers.WhisperFeatureExtractor(feature_size=bins, chunk_length=window).save_pretrained(folder)
    return folder


def tiny_parakeet(folder, seed=0):
    """Its tokens are letters, digits, marks and a few words. As in the real one, the blank is the last."""
    merges = list(dict.fromkeys(("▁" + word[:n], word[n]) for word in _WORDS for n in range(len(word))))
    control = ["<unk>", "<|nospeech|>", "<pad>"]
    pieces = [*control, *f"▁{string.ascii_letters}{string.digits}.,?!'-", *map("".join, merges)]
    backend = Tokenizer(BPE({piece: n for n, piece in enumerate(pieces)}, merges, unk_token="<unk>"))
    backend.pre_tokenizer, backend.decoder = Metaspace(), decoders.Metaspace()
    backend.add_tokens(control)
    backend.add_special_tokens(["<blank>"])
    tokenizer = transformers.ParakeetTokenizer(tokenizer_object=backend, unk_token="<unk>", pad_token="<pad>")
    blank, encoder = len(pieces), {"hidden_size": 32, "subsampling_conv_channels": 4, "scale_input": False}
    config = transformers.ParakeetTDTConfig(
        vocab_size=blank + 1, blank_token_id=blank, decoder_hidden_size=32, encoder_config=_BLOCKS | encoder
    )
    torch.manual_seed(seed)
    network = transformers.ParakeetForTDT(config)
    with torch.no_grad():  # From the usual start it would write one token again and again.
        for parameter in network.parameters():
            parameter.add_(
                torch.randn_like(parameter),
                alpha=parameter[0].numel() ** -0.5 if parameter.ndim > 1 else 0.05,
            )
        network.decoder.embedding.weight.mul_(20)
        network.encoder.subsampling.linear.weight.mul_(20)
        network.joint.head.weight.mul_(2)
        for layer in network.encoder.layers:
            layer.conv.norm.running_mean.normal_(0, 0.3)
            layer.conv.norm.running_var.uniform_(0.5, 2)
        bias = network.joint.head.bias
        # Centred, so that what it writes depends on the clip and on what it has written.
        frames = network.eval().get_audio_features(torch.randn(1, 320, 80)).pooler_output
        bias -= network.joint(network.decoder(torch.randint(blank, (1, 40))), frames).mean((0, 1))
        bias[: len(control)] = -20
        bias[blank] += 1.5
        bias[blank + 1] -= 1  # the duration 0, at which a random model could stay for ever
    network.generation_config = transformers.GenerationConfig(
        decoder_start_token_id=blank, pad_token_id=2, suppress_tokens=list(range(blank + 1, len(bias)))
    )
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    transformers.ParakeetFeatureExtractor().save_pretrained(folder)
    return folder


def tiny_transformer(folder):
    torch.manual_seed(0)
    settings = ModelSettings(width=32, blocks=3, heads=2, mlp=64, dropout=0, layer_drop=0, position_shift=0)
    statement = {"format": 1, "epsilon": None}
    save_model(folder, build_model(settings), FAMILIES["transformer"], statement, "")
    return folder


# A maker of a tiny seed for each model family.
SEEDS = {
    "transformer": tiny_transformer,
    "ctc": tiny_model,
    "whisper": tiny_whisper,
    "parakeet": tiny_parakeet,
}
# Overrides that make a tiny recipe take the seed's shape.
SEED_SHAPE = dict.fromkeys(["model.width", "model.blocks", "model.heads", "model.mlp", "model.layer_drop"])


def is_ctc(folder):
    return "ForCTC" in (folder / "config.json").read_text()


def their_logits(folder, samples):
    """What transformers alone computes for one clip."""
    network = transformers.AutoModelForCTC.from_pretrained(folder).eval()
    inputs = transformers.AutoFeatureExtractor.from_pretrained(folder)(
        samples, sampling_rate=16000, return_tensors="pt"
    )
    with torch.no_grad():
        return network(inputs[network.main_input_name]).logits[0]
