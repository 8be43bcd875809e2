import math
import re
from itertools import product
from types import SimpleNamespace

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models

import fedvox
from fedvox.decoding import ctc_search
from fedvox.decoding.arpa import NGramModel
from fedvox.decoding.guides import LETTER_PENALTY
from fedvox.decoding.settings import Guidance
from fedvox.models.core.ctc import CtcTranscriber, path_text
from fedvox.models.core.symbols import Symbols
from fedvox.models.ctc.head import make_tokenizer
from fedvox.models.ctc.tokens import CtcTokens
from fedvox.text import PAPER_ALPHABET

TEXT = "The cat sat.\nThe cat ran.\nA cat sat in the café.\nShe cut it.\n" * 5


@pytest.fixture
def files(tmp_path):
    def write(text=None, terms=None):
        found = {}
        if text:
            (tmp_path / "text").write_text(text, "utf-8")
            found["lm"] = fedvox.lm(tmp_path / "text", out=tmp_path / "lm.arpa").path
        if terms:
            (tmp_path / "terms").write_text(terms, "utf-8")
            found["boost"] = tmp_path / "terms"
        return found

    return write


def search_of(symbols, **guidance):
    transcriber = CtcTranscriber(symbols)
    if guidance:
        transcriber.guide(Guidance(**guidance), None)
    return transcriber.search


def head(tokens):
    """The symbols of a pretrained head. With ▁, its tokens are pieces of words."""
    vocabulary = {token: n for n, token in enumerate([*tokens, "<pad>"])}
    if "▁" in "".join(tokens):
        pieces = Tokenizer(models.WordLevel(vocabulary, "<pad>"))
        pieces.decoder = decoders.Metaspace()
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=pieces, pad_token="<pad>")
    else:
        tokenizer = make_tokenizer(transformers, vocabulary)
    return CtcTokens(tokenizer, SimpleNamespace(vocab_size=len(vocabulary), pad_token_id=len(tokens)))


def heard(tokens, spoken, symbols=None, **guidance):
    """The transcript of frames that each name their symbol, or a likelier and a less likely one as u/a."""
    symbols, logits = symbols or head(tokens), torch.full((2 * len(spoken), len(tokens) + 1), -30.0)
    logits[1::2, symbols.blank] = 0
    for frame, choices in enumerate(spoken):
        for place, token in enumerate(choices.split("/")):
            logits[2 * frame, tokens.index(token)] = -place
    path = search_of(symbols, **guidance)(logits)
    assert len(path) == len(logits)
    return path_text(path, symbols)


def letters(text, **guidance):
    return heard(PAPER_ALPHABET, re.findall(r"./.|.", text), Symbols(PAPER_ALPHABET), **guidance)


@pytest.mark.parametrize("seed", range(4))
def test_a_wide_beam_finds_the_best_of_all_paths(files, monkeypatch, seed):
    monkeypatch.setattr(ctc_search, "_MARGIN", math.inf)
    symbols, paths = Symbols(" ab"), files("ab a\nb ab b\naab\na a ab", "b a\nab\nb")
    logits = 2 * torch.randn(6, 4, generator=torch.Generator().manual_seed(seed))
    model, frames = NGramModel(paths["lm"]), logits.log_softmax(1).tolist()

    def score(path):
        words = path_text(path, symbols).split()
        total, history = sum(frame[symbol] for frame, symbol in zip(frames, path, strict=True)), [model.start]
        for word in [*words, "</s>"]:
            number = model.words.index(word if word in model.words else "<unk>")
            total += 0.7 * model.log_probability(history, number)
            if number == model.unknown:
                total -= 0.7 * (model.log_probability([], number) + 0.5 + LETTER_PENALTY * len(word))
            history.append(number)
        boosted = (
            2 * words.count("ab")
            + words.count("b")
            + 2 * sum(words[at : at + 2] == ["b", "a"] for at in range(len(words)))
        )
        return total + 0.9 * len(words) + 0.3 * boosted

    weights = {"lm_weight": 0.7, "word_bonus": 0.9, "unknown_penalty": 0.5, "boost_weight": 0.3}
    found = search_of(symbols, **paths, **weights, beam=1024)(logits)
    assert score(found) == pytest.approx(max(map(score, product(range(4), repeat=6))), abs=1e-4)


def test_without_weights_the_path_is_the_greedy_one(files):
    symbols, logits = Symbols(PAPER_ALPHABET), torch.randn(40, 30, generator=torch.Generator().manual_seed(0))
    search = search_of(symbols, **files(TEXT, "cat"), lm_weight=0, word_bonus=0, boost_weight=0)
    assert search(logits) == logits.argmax(1).tolist()
    assert search(logits[:0]) == [] and len(search(logits * math.nan)) == 40


@pytest.mark.parametrize(
    ("tokens", "spoken"),
    [
        ([*"|acehstu"], [*"the|c", "u/a", *"t|sat"]),
        ([*"|ACEHSTU"], [*"THE|C", "U/A", *"T|SAT"]),
        ([*"|acehstuTC,"], [*"The|C", "u/a", *"t,|sat"]),
        (["the ", "cat ", "cut ", "sat "], ["the ", "cut /cat ", "sat "]),
        (["▁the", "▁c", "ut", "at", "▁s"], ["▁the", "▁c", "ut/at", "▁s", "at"]),
    ],
    ids=["lower", "upper", "mixed", "words", "pieces"],
)
def test_every_kind_of_head_follows_the_text_and_the_terms(files, tokens, spoken):
    assert heard(tokens, spoken) == "the cut sat"
    assert heard(tokens, spoken, **files(TEXT)) == "the cat sat"
    assert heard(tokens, spoken, **files(terms="CAT")) == "the cat sat"


def test_a_script_without_spaces(files):
    tokens, spoken = [*"我爱北京背景"], ["我", "爱", "背/北", "景/京"]
    assert heard(tokens, spoken, **files("我爱北京。\n背景")) == "我爱北京"
    assert heard(tokens, spoken, **files(terms="北京"), boost_weight=2) == "我爱北京"


@pytest.mark.parametrize("form", ["own", "capitals", "closed"])
def test_any_tools_model_corrects_known_words_and_allows_new_ones(files, form):
    path = files(TEXT)["lm"]
    arpa = path.read_text("utf-8")
    if form == "capitals":
        arpa = re.sub(r"(?<=[\t ])[a-zé]+(?=[\t \n])|<unk>", lambda word: word[0].upper(), arpa)
    if form == "closed":
        arpa = re.sub(r"1=(\d+)", lambda n: f"1={int(n[1]) - 1}", re.sub(r".*<unk>.*\n", "", arpa))
    path.write_text(arpa, "utf-8")
    assert letters("the cu/at sat in the cafi/e", lm=path) == "the cat sat in the cafe"
    assert letters("the zyzzyva's cu/at sat", lm=path) == "the zyzzyva's cat sat"


def test_a_term_counts_only_as_whole_words(files):
    terms = files(terms="Ann\nNew-York") | {"boost_weight": 1.5}
    assert letters("e/ann e/annual joe/ann", **terms) == "ann ennual joenn"
    assert letters("ni/ew yu/ork ni/ew yu/orn", **terms) == "new york niw yurn"


def test_a_term_wins_though_the_text_lacks_it(files):
    assert letters("the c/kat sat", **files(TEXT), lm_weight=0.5) == "the cat sat"
    assert letters("the c/kat sat", **files(TEXT, "Kat"), lm_weight=0.5, boost_weight=5) == "the kat sat"


def test_what_the_model_cannot_write_is_named(files, caplog):
    assert letters("zoi/e", **files(terms="Zoë\nR2D2")) == "zoe"
    assert "cannot write 1 of the terms" in caplog.text and "R2D2" in caplog.text
    with pytest.raises(fedvox.FedvoxError, match="cannot write any term"):
        letters("a", **files(terms="Москва"))
    with pytest.raises(fedvox.FedvoxError, match="cannot write any word"):
        letters("a", **files("Москва"))
