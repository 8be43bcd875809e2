import json
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch
import transformers
from safetensors.torch import load_file

import fedvox
from fedvox import FedvoxError
from fedvox.audio.reading import read_audio
from fedvox.manifest.index import Manifest, Utterance
from fedvox.models.core.objective import Batch
from fedvox.models.core.trainable import lora_merged
from fedvox.models.folder import find_model
from fedvox.models.recognition import recognise
from fedvox.speech.settings import AugmentSettings
from fedvox.training.setup.seed_model import starting_model
from tests.builders import read_rows, tiny_recipe, write_rows
from tests.command import fedvox_json
from tests.operations import count_operations
from tests.pretrained import POSITIONS, SEED_SHAPE, WINDOW, tiny_whisper
from tests.sounds import sentences

TINY = "openai/whisper-tiny"
RNG = np.random.default_rng(0)
CLIPS = [sentences(2)[:samples] for samples in (9000, WINDOW * 16000)]
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_whisper(tmp_path_factory.mktemp("models") / "whisper")


@pytest.fixture
def recipe(tmp_path, folder):
    changes = {"model.train": "biases", "rounds": 1, "server.optimizer": "adam", "precision": "float32"}
    return tiny_recipe(tmp_path, **SEED_SHAPE, init=folder, **changes)


def load(folder, **changes):
    seed = find_model(folder)
    return starting_model(seed.settings().model_copy(update=changes), seed)


def target_of(model, written):
    return model.objective.target(Utterance("", "", 1, written=written))


def loss_of(model, texts):
    features = [model.extractor.extract_uncached(clip) for clip in CLIPS[: len(texts)]]
    targets = [target_of(model, text) for text in texts]
    batch = Batch(np.concatenate(features), list(map(len, features)), targets)
    return model.objective.loss(model, batch, RNG)


def their_loss(model, texts):
    """With the labels that transformers' documentation builds, less the prompt and the padding."""
    network, preprocessor, tokenizer = model.parts
    tokenizer.set_prefix_tokens(language="en", task="transcribe")
    tokens = tokenizer([" " + text for text in texts], padding=True, return_tensors="pt")
    labels = tokens.input_ids.masked_fill(tokens.attention_mask == 0, -100)[:, 1:]
    labels[:, : len(PROMPT) - 1] = -100
    inputs = preprocessor(CLIPS[: len(texts)], sampling_rate=16000, return_tensors="pt").input_features
    return network(inputs, decoder_input_ids=tokens.input_ids[:, :-1], labels=labels).loss


def their_transcript(network, processor, samples, **options):
    inputs = processor(samples, sampling_rate=16000, return_tensors="pt").input_features
    return processor.decode(network.generate(inputs, **options)[0], skip_special_tokens=True).strip()


def their_parts(name):
    network = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    return network, transformers.WhisperProcessor.from_pretrained(name)


# Short transcripts take the folded attention to the audio, and long ones the plain.
@pytest.mark.parametrize(
    "texts", [["Yes, no.", "No?"], ["Yes, this is a longer one.", "And so is this, yes."]]
)
@pytest.mark.parametrize("choice", ["all", "biases", "lora", "*encoder.layers.2.*"])
def test_the_loss_and_its_gradient_are_those_of_transformers(folder, choice, texts):
    model = load(folder, train=(choice,)).train()
    trained = [each for each in model.parameters() if each.requires_grad]
    with torch.no_grad():  # LoRA's adapters start without effect.
        for each in trained:
            each.add_(torch.randn_like(each), alpha=0.05)
    ours, theirs = loss_of(model, texts), their_loss(model, texts)
    torch.testing.assert_close(ours, theirs)
    gradients = [torch.autograd.grad(loss, trained) for loss in (ours, theirs)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)
    with lora_merged(model):
        torch.testing.assert_close(loss_of(model, texts), theirs)


def test_the_generalised_cross_entropy_has_the_gradient_of_its_formula(folder):
    model, seen = load(folder, train=("biases",), generalised_cross_entropy=0.5), []
    model.register_forward_hook(lambda module, arguments, logits: seen.append(logits))
    loss, tokens = loss_of(model, ["Yes, no."]), torch.tensor(target_of(model, "Yes, no.").choices)
    formula = ((1 - seen[0].softmax(1).gather(1, tokens) ** 0.5) / 0.5).mean()
    torch.testing.assert_close(
        *(torch.autograd.grad(one, seen, retain_graph=True) for one in (loss, formula))
    )
    torch.testing.assert_close(loss, their_loss(model, ["Yes, no."]))  # It is still reported as usual.


def test_the_start_token_comes_once_and_only_the_text_and_its_end_are_predicted(folder):
    model, seen = load(folder), []
    model.register_forward_hook(lambda module, arguments, logits: seen.extend([*arguments[2], logits]))
    loss_of(model, ["Yes, no."])
    (inputs, logits), tokenizer = seen, model.parts[2]
    assert tokenizer.convert_ids_to_tokens(inputs) == [*PROMPT, "ĠYes", ",", "Ġno", "."]
    assert len(logits) == 5  # nothing for the language and the task
    assert target_of(model, "Yes, no.").choices[-1] == [tokenizer.eos_token_id] == [tokenizer.pad_token_id]


def test_a_transcript_that_spells_a_special_token_stays_text(folder):
    model = load(folder)
    *tokens, end = (each[0] for each in target_of(model, "No, <|endoftext|> <|fr|> <|0.00|>.").choices)
    assert max(tokens) < end and model.objective.tokens.text(tokens).startswith("No, <|endoftext|> <|fr|>")


def pushes(model, written):
    """How training on a transcript moves each token's logit at each position: above 0 is up."""
    seen = []
    model.register_forward_hook(lambda module, arguments, logits: seen.append(logits))
    loss = loss_of(model, [written])
    push = -torch.autograd.grad(loss, seen[0])[0]
    return lambda position, token: push[position, model.parts[2].convert_tokens_to_ids(token)]


@pytest.mark.parametrize("written", ["YES PARIS NO", "yes paris no"])
def test_a_corpus_without_case_or_punctuation_teaches_neither_shouting_nor_leaving_them_out(folder, written):
    push = pushes(load(folder), written)
    assert push(0, "ĠYes") > 0 > push(0, "Ġyes")
    assert push(1, "Ġparis") > 0 and push(1, "ĠParis") > 0 > push(1, "Ġleft")
    assert abs(push(1, ",")) + abs(push(2, ".")) < 1e-8 < -pushes(load(folder), "Yes paris no.")(1, ",")
    assert push(3, ".") > 0 and push(3, "?") > 0 > push(3, "<|endoftext|>")


def test_a_teachers_case_and_punctuation_are_left_open(folder):
    target, clip = load(folder).objective.target, Utterance("", "yes paris no", 1, written="Yes, Paris? No!")
    assert target(replace(clip, label_by="a model")) == target(replace(clip, written=None)) != target(clip)


def test_a_corpus_with_case_and_punctuation_teaches_them(folder):
    push = pushes(load(folder), "Yes Paris, no?")
    assert push(1, "ĠParis") > 0 > push(1, "Ġparis") and push(2, ",") > 0 > push(1, ",")
    assert push(4, "?") > 0 > push(4, ".")


@pytest.mark.parametrize(("multilingual", "bins"), [(True, 128), (False, 80)])
def test_each_kind_of_checkpoint_writes_what_transformers_does(tmp_path, multilingual, bins):
    folder = tiny_whisper(tmp_path / "whisper", multilingual, bins)
    options = {"language": "fr", "task": "transcribe"} if multilingual else {}
    theirs = their_transcript(*their_parts(folder), CLIPS[1], **options)
    for choice in ("all", "norms"):
        assert recognise(load(folder, train=(choice,), language=options.get("language")), CLIPS[1]) == theirs
    assert len(theirs) > 20


@pytest.mark.slow
def test_our_transcripts_of_librispeech_are_those_of_transformers(speech):
    files, (network, processor), theirs = (
        sorted((speech / "LibriSpeech").rglob("*.flac"))[::14],
        their_parts(TINY),
        [],
    )
    for first in range(0, len(files), 4):
        clips = [read_audio(path) for path in files[first : first + 4]]
        inputs = processor(clips, sampling_rate=16000, return_tensors="pt").input_features
        tokens = network.generate(inputs, language="en", task="transcribe")
        theirs += map(str.strip, processor.batch_decode(tokens, skip_special_tokens=True))
    assert len(files) == 4 and fedvox.transcribe(TINY, files, language="en") == theirs


def test_a_clip_past_the_window_is_transcribed_in_pieces_and_never_cut(folder):
    model, heard = load(folder), []
    extract = model.extractor.extract_uncached
    model.extractor.extract_uncached = lambda samples: heard.append(samples) or extract(samples)
    long = np.tile(CLIPS[1], 3)
    model.transcriber.skips_speech = False
    assert recognise(model, long) and np.array_equal(np.concatenate(heard), long)
    with pytest.raises(FedvoxError, match=f"the model takes {WINDOW} s"):
        model.extractor.extract([long[: WINDOW * 16000 + 1]])


def test_long_clips_and_long_transcripts_are_named_and_left_out_of_training(recipe, tmp_path, caplog):
    rows = read_rows(tmp_path / "train.jsonl")
    fits = {"text": "Yes" + " no" * (POSITIONS - len(PROMPT) - 2) + "."}
    long = {"text": fits["text"] + "."}
    write_rows(
        tmp_path / "train.jsonl", [rows[0] | fits, rows[1] | long, rows[2] | {"duration": 3.5}, *rows[3:]]
    )
    fedvox.train(recipe, {"privacy.sigma": None, "cohort": 12, "client.steps": 3}, out=tmp_path / "run")
    assert "1 transcripts in" in caplog.text and f"limit of {POSITIONS} tokens" in caplog.text
    assert "1 utterances in" in caplog.text and f"are over {WINDOW} s" in caplog.text
    write_rows(tmp_path / "train.jsonl", [row | long for row in rows])
    with pytest.raises(FedvoxError, match="nothing else is left"):
        fedvox.train(recipe, out=tmp_path / "other")


@pytest.mark.slow
def test_the_language_is_the_stated_one_then_the_datas_then_the_models_and_is_never_guessed(
    recipe, folder, tmp_path, caplog
):
    seed = find_model(folder)
    assert [seed.language(*pair) for pair in [("French", {"de", "en"}), (None, {"zh-CN", "zh"})]] == [
        "fr",
        "zh",
    ]
    assert not caplog.text and seed.language(None, ()) == "en" and "No language is stated" in caplog.text
    write_rows(
        tmp_path / "train.jsonl", [row | {"lang": "gsw"} for row in read_rows(tmp_path / "train.jsonl")]
    )
    with pytest.raises(FedvoxError, match="no language 'gsw'"):
        fedvox.train(recipe, out=tmp_path / "run")
    run = fedvox.train(recipe, {"model.language": "de"}, out=tmp_path / "run")
    trained = find_model(run.path)
    assert [trained.language(None, spoken) for spoken in ((), {"gsw"}, {"fr"})] == ["de", "de", "fr"]
    assert trained.language("gsw", ()) == "de"
    soundfile.write(tmp_path / "clip.wav", CLIPS[1], 16000, "FLOAT")
    (found,) = fedvox_json("transcribe", run.path, tmp_path / "clip.wav", "--language", "fr")["transcripts"]
    assert found["text"] == their_transcript(*their_parts(trained.path), CLIPS[1], language="fr")
    with pytest.raises(FedvoxError, match=r"several languages \(de, fr\)"):
        seed.language(None, {"fr", "de"})
    with pytest.raises(FedvoxError, match="knows only English"):
        find_model(tiny_whisper(tmp_path / "english", multilingual=False)).language(None, {"fr"})


@pytest.mark.slow
@pytest.mark.parametrize("multilingual", [True, False])
def test_an_export_keeps_its_generation_settings_its_language_and_its_timestamps(
    recipe, tmp_path, multilingual
):
    seed = tiny_whisper(tmp_path / "seed", multilingual)
    changes = {"init": seed, "model.train": "lora,head", "model.language": "fr" if multilingual else None}
    out = fedvox.export(fedvox.train(recipe, changes, out=tmp_path / "run").path, out=tmp_path / "out")
    before, after = (json.loads((each / "generation_config.json").read_text()) for each in (seed, out))
    before.pop("forced_decoder_ids", None)  # It asks for the language to be guessed.
    assert before.items() <= after.items() and after.get("language") == changes["model.language"]
    pipeline = transformers.pipeline("automatic-speech-recognition", str(out), num_beams=1)
    most = POSITIONS - (4 if multilingual else 2)
    assert pipeline(CLIPS[1], max_new_tokens=most)["text"].strip() == recognise(
        find_model(out).load(), CLIPS[1]
    )
    words = pipeline(CLIPS[1], return_timestamps="word", max_new_tokens=20)["chunks"]
    assert words and all(0 <= each["timestamp"][0] <= WINDOW for each in words)


def test_an_old_checkpoint_without_generation_settings_trains_and_exports(recipe, tmp_path):
    seed = tiny_whisper(tmp_path / "seed", multilingual=False)
    (seed / "generation_config.json").unlink()
    run = fedvox.train(recipe, {"init": seed, "data.dev": None}, out=tmp_path / "run")
    network, processor = their_parts(run.path / "model")
    tokens = network.generate(
        processor(CLIPS[1], return_tensors="pt").input_features, return_dict_in_generate=True
    )
    assert processor.tokenizer.convert_ids_to_tokens(tokens["sequences"][0, :2]) == PROMPT[::3]


def test_a_fine_tuned_checkpoint_keeps_its_forced_language_and_saves_despite_unused_settings(
    recipe, tmp_path
):
    seed = tiny_whisper(tmp_path / "seed")
    settings = json.loads((seed / "generation_config.json").read_text())
    settings["forced_decoder_ids"][0][1] = settings["lang_to_id"]["<|de|>"]
    (seed / "generation_config.json").write_text(
        json.dumps(settings | {"temperature": 0.0, "length_penalty": 0.6})
    )
    assert find_model(seed).language(None, ()) == "de"
    assert fedvox.train(recipe, {"init": seed, "data.dev": None}, out=tmp_path / "run").privacy["finished"]


@pytest.mark.parametrize("has_generation_file", [False, True])
def test_an_older_fine_tune_keeps_the_language_and_the_length_in_its_config(tmp_path, has_generation_file):
    seed = tiny_whisper(tmp_path / "seed")
    generation, config = (
        json.loads((seed / name).read_text()) for name in ("generation_config.json", "config.json")
    )
    older = {"forced_decoder_ids": [[1, generation["lang_to_id"]["<|de|>"]]], "max_length": 40}
    (seed / "config.json").write_text(json.dumps(config | older))
    del generation["max_length"]
    (seed / "generation_config.json").write_text(json.dumps(generation))
    if not has_generation_file:
        (seed / "generation_config.json").unlink()
    saved = json.loads((fedvox.export(seed, out=tmp_path / "out") / "generation_config.json").read_text())
    assert (find_model(seed).language(None, ()), saved["language"], saved["max_length"]) == ("de", "de", 40)


def test_a_near_languages_token_leaves_the_true_languages_writing_alone(folder):
    model = load(folder, language="en")
    target = model.objective.target(Utterance("", "mi i go", 1, language="pcm"))
    assert model.objective.tokens.text([right[0] for right in target.choices]) == "Mi i go."


@torch.no_grad()
def test_a_decoding_step_takes_as_many_operations_for_many_clips_as_for_two(folder):
    model, counts = load(folder).eval(), []
    features = torch.from_numpy(model.extractor.extract_uncached(CLIPS[0]))
    for clips in (2, 2, 9):
        decoding = model.start_decoding([features] * clips)
        decoding.step([model.transcriber.tokens.prompt] * clips)
        with count_operations() as counter:
            decoding.step([[5]] * clips)
        counts.append(counter.count)
    assert counts[1] == counts[2]


def test_only_english_is_held_to_15_tokens_a_second(folder):
    english, other = (load(folder, language=each) for each in ("en", "zh"))
    for model in (english, other):  # They never stop by themselves.
        model.objective.tokens.suppressed.append(model.objective.tokens.end)
    features = [english.extractor.extract_uncached(CLIPS[0])]
    with torch.no_grad():
        short, long = (
            each.transcriber.decode(english, features, [0.5], None)[0].text for each in (english, other)
        )
    assert len(short) < 0.7 * len(long)


def test_a_target_never_begins_with_a_token_that_decoding_forbids(folder):
    tokens = (model := load(folder)).objective.tokens
    tokens.suppressed_first += tokens.encode(" ")
    assert [each[0] for each in target_of(model, "Oh.").choices] == [*tokens.encode("Oh."), tokens.end]


@pytest.mark.slow
def test_a_target_has_no_token_that_decoding_suppresses_and_keeps_every_word():
    model = load(TINY, language="en")
    tokens = model.objective.tokens
    expected = {
        'Chapter 33: "Roman bandits".': "Chapter 33 Roman bandits.",
        "Oh (softly); 'tis and/or -- well-known, isn't it?": "Oh softly tis and or well-known, isn't it?",
        "Oh ♪ [la] wait--no.": "Oh la wait no.",
        "他说「你好」。": "他说 你好。",
        "« Très bien », dit-il.": "« Très bien », dit-il.",
    }
    for written, text in expected.items():
        choices = target_of(model, written).choices
        assert tokens.text([right[0] for right in choices]) == text
        assert set(tokens.suppressed).isdisjoint(token for right in choices for token in right)


def test_the_tied_output_layer_is_one_parameter_and_counts_once_in_the_clipping_norm(
    recipe, folder, tmp_path
):
    one_user = write_rows(tmp_path / "one.jsonl", read_rows(tmp_path / "train.jsonl")[:3])
    changes = {
        "data.train": one_user,
        "data.dev": None,
        "cohort": 1,
        "privacy.population": 1,
        "privacy.sigma": None,
        "privacy.clip": 0.01,
    }
    changes |= {"model.train": "top:1", "server.optimizer": "sgd", "server.lr": 1, "server.momentum": 0}
    run = fedvox.train(recipe, changes, out=tmp_path / "run")
    before, after = (load_file(each / "model.safetensors") for each in (folder, run.path / "model"))
    moves = {name: (after[name] - before[name]).norm() for name in after}
    assert moves["model.decoder.embed_tokens.weight"] > 0.001 and after.keys() == before.keys()
    assert torch.stack(list(moves.values())).norm() == pytest.approx(0.01, rel=1e-3)
    network = their_parts(run.path / "model")[0]
    assert network.proj_out.weight is network.model.decoder.embed_tokens.weight


def test_autocast_never_reaches_the_features_and_bfloat16_has_its_own_cache(folder):
    seed = find_model(folder)
    settings = seed.settings().model_copy(update={"train": ("all",)})
    expected = starting_model(settings, seed).extractor.extract(CLIPS)
    preprocessor = transformers.AutoFeatureExtractor.from_pretrained(folder)
    assert np.array_equal(expected[0], preprocessor(CLIPS[0], sampling_rate=16000).input_features[0].T)
    with torch.autocast("cpu", torch.bfloat16):
        assert np.array_equal(starting_model(settings, seed, "bfloat16").extractor.extract(CLIPS), expected)
    full, half = (starting_model(seed.settings(), seed, each).extractor for each in ("float32", "bfloat16"))
    assert full.key != half.key and not np.array_equal(full.extract(CLIPS), half.extract(CLIPS))


@pytest.mark.parametrize("samples", [1600, 9001, *(WINDOW * 16000 - short for short in (0, 1, 700, 1300))])
def test_the_padding_that_is_not_computed_is_the_preprocessors(folder, samples):
    clip, model = CLIPS[1][:samples], load(folder, train=("all",))
    expected = model.parts[1](clip, sampling_rate=16000).input_features[0].T
    np.testing.assert_allclose(model.extractor.extract([clip])[0], expected, atol=1e-6)


def test_the_trial_batch_has_the_longest_transcript_of_the_data_and_not_the_models_limit(folder):
    model = load(folder)
    rows = [Utterance("", "", 1, written=text) for text in ("Yes.", "Yes, no, yes.")]
    batch = model.objective.largest_batch(model.extractor, 2 * WINDOW, 1, rows)
    assert [len(target.choices) for target in batch.targets] == [7, 7]  # six tokens and the end


def test_masks_fall_on_the_speech_and_not_on_the_padding(folder):
    masks = AugmentSettings(frequency_masks=0, time_share=0.5)
    varied = load(folder).extractor.varied(np.ones((50 * WINDOW, 48), np.float32), 1, masks, True, RNG)
    assert not varied[:50].all() and varied[51:].all()


def test_whisper_trains_on_the_written_text_and_a_change_to_it_stops_a_resume(recipe, folder, tmp_path):
    fedvox.train(recipe, out=tmp_path / "run")
    clip, model = Manifest(tmp_path / "train.jsonl")[0], load(folder)
    tokens = [each[0] for each in model.objective.target(replace(clip, written="Oh, Paris!")).choices]
    assert model.objective.tokens.text(tokens) == "Oh, Paris!"
    rows = read_rows(tmp_path / "train.jsonl")
    write_rows(tmp_path / "train.jsonl", [row | {"written": row["text"] + "!"} for row in rows])
    with pytest.raises(FedvoxError, match=r"capitals or punctuation of data\.train changed"):
        fedvox.train(recipe, out=tmp_path / "run")


def test_settings_for_ctc_models_and_a_preprocessor_of_another_model_are_refused(recipe, tmp_path):
    for changes in ({"model.vocabulary": "yes"}, {"model.keep_blocks": 1}, {"model.alphabet": "abc"}):
        with pytest.raises(FedvoxError, match="reshape a CTC model"):
            fedvox.train(recipe, changes, out=tmp_path / "run")
    seed = tiny_whisper(tmp_path / "seed", bins=128)
    transformers.WhisperFeatureExtractor(chunk_length=WINDOW).save_pretrained(seed)
    with pytest.raises(FedvoxError, match="128 mel bins"):
        fedvox.transcribe(seed, [])
