"""Tiny random Hugging Face models, saved as their publishers save them."""

import json
import string

import torch
import transformers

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


def tiny_model(folder, kind="wav2vec2", seed=0):
    model_type, shape = KINDS[kind]
    folder.mkdir(parents=True)
    config = transformers.AutoConfig.for_model(
        model_type, vocab_size=len(TOKENS), pad_token_id=BLANK, **shape
    )
    torch.manual_seed(seed)
    network = transformers.AutoModelForCTC.from_config(config)
    with torch.no_grad():  # The usual start is so small that every frame would get the same symbol.
        for parameter in network.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.2)
    network.save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps({token: n for n, token in enumerate(TOKENS)}))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"), bos_token=None, eos_token=None)
    tokenizer.save_pretrained(folder)
    if kind == "lasr":
        transformers.LasrFeatureExtractor().save_pretrained(folder)
    elif kind == "w2v-bert":
        transformers.SeamlessM4TFeatureExtractor().save_pretrained(folder)
    else:
        transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    return folder


def their_logits(folder, samples):
    """What transformers alone computes for one clip."""
    network = transformers.AutoModelForCTC.from_pretrained(folder).eval()
    inputs = transformers.AutoFeatureExtractor.from_pretrained(folder)(
        samples, sampling_rate=16000, return_tensors="pt"
    )
    with torch.no_grad():
        return network(inputs[network.main_input_name]).logits[0]
