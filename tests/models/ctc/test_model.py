import json

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from fedvox import FedvoxError
from fedvox.models.core.ctc import ctc_loss, path_text, run_model
from fedvox.models.ctc.stages import LAYERED
from fedvox.models.ctc.tokens import CtcTokens
from fedvox.models.folder import find_model
from fedvox.models.recognition import recognise
from fedvox.speech.settings import AugmentSettings
from fedvox.text import normalise
from fedvox.training.setup.seed_model import starting_model
from tests.operations import count_operations
from tests.pretrained import BLANK, KINDS, TOKENS, their_logits, tiny_model
from tests.sounds import sentences

RNG = np.random.default_rng(0)
CLIPS = [sentences(1, first)[:length] for first, length in enumerate((8000, 12800, 8000))]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("models") / "wav2vec2")


def load(folder, **changes):
    seed = find_model(folder)
    return starting_model(seed.settings().model_copy(update=changes), seed)


def logits_of(model, clips):
    features = [each.astype(np.float32) for each in model.extractor.extract(clips)]
    return run_model(model, np.concatenate(features), list(map(len, features)), RNG)


@pytest.mark.parametrize("kind", KINDS)
def test_wherever_a_model_is_cut_it_computes_what_transformers_does_and_trains_what_was_chosen(
    tmp_path, kind
):
    folder = tiny_model(tmp_path / kind, kind)
    expected = torch.cat([their_logits(folder, clip) for clip in CLIPS])
    for choice in ("all", "head", "top:1", "lora:2", "norms", "*.bias"):
        model = load(folder, train=(choice,))
        logits, frames = logits_of(model.eval(), CLIPS)
        # A frozen part's output is rounded to float16.
        torch.testing.assert_close(logits, expected, rtol=0, atol=1e-4 if choice == "all" else 0.02)
        ctc_loss(logits, frames, [[1, 2]] * 3, model.symbols.blank).backward()
        untrained = [
            name for name, each in model.named_parameters() if each.requires_grad and each.grad is None
        ]
        # Some kinds never use a few parameters.
        assert len(untrained) <= (3 if choice in ("all", "*.bias") else 0)


@pytest.mark.parametrize("kind", [kind for kind, (name, _) in KINDS.items() if name in LAYERED])
def test_as_on_a_gpu_one_padded_batch_gives_the_logits_and_gradients_of_each_clip_alone(
    tmp_path, monkeypatch, kind
):
    model = load(tiny_model(tmp_path / kind, kind)).eval()
    clips = [sentences(1, row)[: 4000 + 777 * row] for row in range(12)]

    def computed():
        with count_operations() as counter:
            logits, frames = logits_of(model, clips)
        loss = ctc_loss(logits, frames, [[1, 2]] * len(clips), model.symbols.blank)
        return (
            counter.count,
            frames,
            logits,
            torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True),
        )

    many, *alone = computed()
    monkeypatch.setattr("fedvox.models.core.padding.gains_from_padding", lambda device: True)
    few, *padded = computed()
    torch.testing.assert_close(padded, alone, rtol=1e-3, atol=1e-3)
    assert few < many / (2 if kind == "adapter" else 4)


def test_a_group_norm_model_writes_the_same_beside_a_longer_clip(folder):
    alone = their_logits(folder, CLIPS[0])
    padded = their_logits(folder, np.pad(CLIPS[0], (0, 4800)))[: len(alone)]
    assert (alone - padded).abs().max() > 0.05  # the trap
    logits, frames = logits_of(load(folder).eval(), CLIPS[:2])
    torch.testing.assert_close(logits[: frames[0]], alone, rtol=0, atol=1e-4)


@pytest.mark.parametrize("kind", ["wav2vec2", "unispeech-sat"])
def test_a_checkpoint_without_masked_spec_embed_loads_with_nothing_random(tmp_path, kind):
    folder = tiny_model(tmp_path / "model", kind)
    tensors = load_file(folder / "model.safetensors")
    del tensors[f"{kind.replace('-', '_')}.masked_spec_embed"]
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    loaded = load(folder).state_dict()
    assert loaded.keys() >= tensors.keys()
    assert all(each.equal(tensors.get(name, torch.zeros_like(each))) for name, each in loaded.items())


def test_a_checkpoint_without_a_head_is_refused(tmp_path):
    folder = tiny_model(tmp_path / "model")
    tensors = {
        name: each for name, each in load_file(folder / "model.safetensors").items() if "lm_" not in name
    }
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    with pytest.raises(FedvoxError, match="no weights for lm_head"):
        load(folder)


@pytest.mark.parametrize("choice", ["all", "top:1"])
@pytest.mark.parametrize("samples", [1, 2000])
def test_a_clip_shorter_than_a_time_mask_trains(folder, choice, samples):
    with pytest.raises(ValueError, match="mask_length"):  # the trap
        transformers.AutoModelForCTC.from_pretrained(folder).train()(torch.ones(1, 2000))
    model = load(folder, train=(choice,)).train()
    (features,) = model.extractor.extract([CLIPS[0][:samples]])
    varied = model.extractor.varied(
        features.astype(np.float32), 1, AugmentSettings(time_share=0.5), True, RNG
    )
    logits, frames = run_model(model, varied, [len(varied)], RNG)
    assert 0 < ctc_loss(logits, frames, [[1]], model.symbols.blank) < np.inf


@pytest.mark.parametrize("choice", ["all", "top:1"])
def test_a_time_mask_has_the_same_length_in_seconds_wherever_the_model_is_cut(folder, choice):
    extractor = load(folder, train=(choice,)).extractor
    rate, channels = extractor.shape
    masks = AugmentSettings(frequency_masks=0, time_masks=1, time_width=40, time_share=1)
    ones = (np.ones((round(2 * rate), channels), np.float32) for _ in range(200))
    longest = max((extractor.varied(each, 2, masks, True, RNG)[:, 0] == 0).sum() / rate for each in ones)
    assert 0.35 < longest < 0.4


def test_the_blank_is_the_pad_token_and_the_loss_is_that_of_transformers(folder):
    model = load(folder).eval()
    target = model.symbols.encode("it's all")
    assert [TOKENS[number] for number in target] == [*"IT'S|ALL|"]
    network = transformers.AutoModelForCTC.from_pretrained(folder).eval()
    samples = torch.from_numpy(model.extractor.extract(CLIPS[:1])[0]).T
    expected = network(samples, labels=torch.tensor([target])).loss
    torch.testing.assert_close(
        ctc_loss(*logits_of(model, CLIPS[:1]), [target], model.symbols.blank), expected
    )


def test_upper_case_and_bars_become_a_manifests_text_and_double_letters_stay(folder):
    symbols = load(folder).symbols
    path = [
        BLANK if each == "_" else TOKENS.index("<unk>" if each == "?" else each)
        for each in "|AAL_LL||_I?T'S|"
    ]
    assert path_text(path, symbols) == "all it's"
    assert symbols.encode("né д") == symbols.encode("ne")


@pytest.mark.parametrize(
    ("tokens", "options"),
    [
        ("THECA| ", {}),
        ("theca ", {"word_delimiter_token": " "}),
        ("theca ", {}),
        ("theca|", {"do_lower_case": True}),
        ("THECAß|", {}),
    ],
)
def test_other_publishers_alphabets_give_whole_targets(tmp_path, tokens, options):
    (tmp_path / "vocab.json").write_text(json.dumps({each: n for n, each in enumerate(["<pad>", *tokens])}))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(str(tmp_path / "vocab.json"), **options)
    symbols = CtcTokens(tokenizer, transformers.Wav2Vec2Config(vocab_size=1 + len(tokens)))
    assert len(target := symbols.encode("the cat")) == 8
    assert symbols.text(target, "en") == "the cat"


@pytest.mark.parametrize(
    ("tokens", "language", "text", "target", "written"),
    [
        ("AERSTÖ|", "de", "straße ö", "STRASSE|Ö|", "strasse ö"),
        ("AERSTẞ|", "de", "straße", "STRAẞE|", "straße"),
        ("IİKŞ|", "tr", "ışık iki", "IŞIK|İKİ|", "ışık iki"),
        ("ΟΔΣ|", "el", "οδός", "ΟΔΟΣ|", "οδος"),
        ("col·’|", "ca", "col·l l'o", "col·l|l’o|", "col·l l'o"),
    ],
)
def test_targets_follow_the_case_and_the_letters_of_the_seed(
    tmp_path, tokens, language, text, target, written
):
    listed = ["<pad>", *tokens]
    (tmp_path / "vocab.json").write_text(json.dumps({each: n for n, each in enumerate(listed)}))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(str(tmp_path / "vocab.json"))
    symbols = CtcTokens(tokenizer, transformers.Wav2Vec2Config(vocab_size=len(listed)))
    assert "".join(listed[number] for number in symbols.encode(text)) == target
    assert symbols.text(symbols.encode(text), language) == written


def test_a_noise_tag_that_the_model_writes_is_no_word(tmp_path):
    model = load(tiny_model(tmp_path / "model", tokens=["<pad>", "[noise]", "<unk>", "a", "|"]))
    assert model.symbols.text([1, 4, 3, 4, 2], "en") == "a"


def test_a_vocabulary_without_a_word_delimiter_gives_targets_that_the_head_has(tmp_path):
    tokens = ["<pad>", *"abc"]
    folder = tiny_model(tmp_path / "model", tokens=tokens)
    assert transformers.AutoTokenizer.from_pretrained(folder).word_delimiter_token_id >= 4  # the trap
    model = load(folder).eval()
    target = model.symbols.encode("cab a")
    assert (model.outputs, [tokens[number] for number in target]) == (4, [*"caba"])
    assert 0 < ctc_loss(*logits_of(model, CLIPS[:1]), [target], model.symbols.blank) < np.inf


def test_the_blank_is_the_tokenizers_pad_where_the_configuration_names_another(tmp_path):
    folder = tiny_model(tmp_path / "model", pad_token_id=0)
    model = load(folder)
    assert model.symbols.blank == model.parts[0].config.pad_token_id == BLANK
    theirs = transformers.pipeline("automatic-speech-recognition", str(folder))(CLIPS[1])["text"]
    assert recognise(model, CLIPS[1]) == normalise(theirs.replace("<unk>", ""))
    path = [0, BLANK, 0, 0, 1]
    assert path_text(path, model.symbols) == "aab"


@pytest.mark.parametrize("kind", ["conformer", "w2v-bert", "lasr", "sew", "adapter"])
def test_without_dropout_training_computes_what_evaluation_does(tmp_path, kind):
    model = load(tiny_model(tmp_path / "model", kind), dropout=0)
    torch.testing.assert_close(logits_of(model.train(), CLIPS[:1])[0], logits_of(model.eval(), CLIPS[:1])[0])


def test_batch_norm_keeps_the_seeds_statistics_in_training(tmp_path):
    model = load(tiny_model(tmp_path / "model", "conformer"))
    before = {name: each.clone() for name, each in model.named_buffers()}
    assert any("running_mean" in name for name in before)
    logits_of(model.train(), CLIPS)
    assert all(each.equal(before[name]) for name, each in model.named_buffers())


def test_dropout_acts_above_the_cut_and_never_below(folder):
    model = load(folder, train=("top:1",), dropout=0.5).train()
    first, second = (model.extractor.extract(CLIPS)[0] for _ in range(2))
    assert np.array_equal(first, second)
    assert not logits_of(model, CLIPS)[0].equal(logits_of(model, CLIPS)[0])


def test_cached_features_are_shared_exactly_when_the_frozen_part_is_the_same(folder, tmp_path):
    def key(folder, **changes):
        return load(folder, **changes).extractor.key

    top = key(folder, train=("top:1",))
    assert top == key(folder, train=("lora:1",), dropout=0.4) == key(folder, train=("head",), keep_blocks=2)
    assert top != key(folder, train=("top:2",))
    assert top != key(tiny_model(tmp_path / "other", seed=1), train=("top:1",))


def test_a_new_head_starts_silent_and_writes_only_its_words_or_letters(folder):
    words = load(folder, vocabulary=("yes", "no"))
    assert recognise(words, CLIPS[0]) == ""
    assert words.symbols.text(words.symbols.encode("no maybe no yes"), "en") == "no no yes"
    with pytest.raises(FedvoxError, match="Add head"):
        load(folder, vocabulary=("yes", "no"), train=("lora",))
    letters = load(folder, alphabet=" даент")
    assert letters.outputs == 7
    assert letters.symbols.text(letters.symbols.encode("да нет"), "ru") == "да нет"
