from itertools import groupby, product

import numpy as np
import pytest
import torch

from fedvox import FedvoxError
from fedvox.evaluation.scoring import Score, count_errors
from fedvox.manifest.index import Manifest, Utterance
from fedvox.models.core.ctc import CtcObjective, ctc_loss, path_text
from fedvox.models.core.symbols import Symbols
from fedvox.text import PAPER_ALPHABET
from tests.builders import write_rows


def over_all_paths(logits, target):
    probabilities, blank = logits.softmax(-1).numpy(), logits.shape[1] - 1
    paths = product(range(blank + 1), repeat=len(logits))
    spelling = [path for path in paths if [n for n, _ in groupby(path) if n != blank] == target]
    return -np.log(sum(probabilities[range(len(path)), path].prod() for path in spelling))


def test_the_loss_is_summed_over_time_and_averaged_over_utterances():
    logits = torch.randn(9, 3, generator=torch.Generator().manual_seed(0))
    expected = (over_all_paths(logits[:4], [0, 1]) + over_all_paths(logits[4:], [1, 1, 0])) / 2
    assert ctc_loss(logits, [4, 5], [[0, 1], [1, 1, 0]]).item() == pytest.approx(expected, rel=1e-5)


def test_more_labels_than_frames_counts_as_zero_and_spares_the_batch():
    logits = torch.randn(5, 3, generator=torch.Generator().manual_seed(0), requires_grad=True)
    loss = ctc_loss(logits, [1, 4], [[0, 1, 0], [0, 1]])
    loss.backward()
    assert loss.item() == pytest.approx(over_all_paths(logits[1:].detach(), [0, 1]) / 2, rel=1e-5)
    assert not logits.grad[0].any()
    assert logits.grad[1:].isfinite().all() and logits.grad[1:].all()


@pytest.mark.parametrize(
    ("text", "alphabet", "target"),
    [
        ("carry on", PAPER_ALPHABET, " carry on "),
        ("route 66 a|b", PAPER_ALPHABET, " route ab "),
        ("a|b", " ab|", " a|b "),
        ("", PAPER_ALPHABET, " "),
    ],
)
def test_targets_have_a_space_at_each_end_and_no_special_symbols(text, alphabet, target):
    assert "".join(alphabet[number] for number in Symbols(alphabet).encode(text)) == target


def test_text_outside_the_alphabet_is_no_word():
    objective = CtcObjective(Symbols(" да"))
    assert [objective.has_words(Utterance("a.wav", text, 1)) for text in ("да", "中 文")] == [True, False]


def test_what_an_alphabet_lacks_is_transliterated_spelt_out_or_counted(tmp_path, caplog):
    texts = [("de", "Größe 3,5"), ("es", "¿Qué año?"), ("en", "at 10:30"), ("ru", "ёж and more")]
    rows = [{"audio_filepath": "a.wav", "duration": 2, "lang": lang, "text": text} for lang, text in texts]
    manifest, objective = (
        Manifest(write_rows(tmp_path / "a.jsonl", rows)),
        CtcObjective(Symbols(PAPER_ALPHABET)),
    )
    targets = [objective.symbols.text(objective.target(each), None) for each in manifest]
    assert targets == ["grosse drei komma funf", "que ano", "", "and more"]
    assert objective.trainable_rows(manifest).tolist() == [True, True, False, True]
    objective.check_transcripts(manifest)
    for message in (
        "1 transcripts",
        "cannot be spelt out",
        "targets are transliterated",
        "ß as ss",
        "2 characters",
    ):
        assert message in caplog.text
    with_digits = CtcObjective(Symbols(" at013:"))
    assert with_digits.symbols.text(with_digits.target(manifest[2]), None) == "at 10:30"


def test_a_target_beyond_the_models_outputs_is_refused():
    with pytest.raises(FedvoxError, match="has 3 outputs"):
        ctc_loss(torch.zeros(4, 3), [4], [[0, 3]])


def test_decoding_merges_repeats_except_across_a_blank():
    path = [[*PAPER_ALPHABET, "_"].index(symbol) for symbol in " ccar_ry _ onn___"]
    assert path_text(path, Symbols(PAPER_ALPHABET)) == "carry on"


def test_references_are_never_collapsed():
    assert Score.of(np.array([count_errors("carry", "carry")])).wer == 0
    score = Score.of(np.array([count_errors("carry", "cary")]))
    assert (score.wer, score.cer) == (100, 20)


def test_wer_is_total_edits_over_total_words():
    pairs = [("a b c d e f", "a x c e f"), ("g", "g h h"), ("i", ""), ("", "j")]
    score = Score.of(np.array([count_errors(*pair) for pair in pairs]))
    assert (score.substitutions, score.deletions, score.insertions, score.words) == (1, 2, 3, 8)
    assert (score.wer, score.utterances) == (75, 4)
