import gzip
import math
import random

import pytest

import fedvox
from fedvox import FedvoxError
from fedvox.decoding.arpa import NGramModel

ARPA = (
    "\\data\\\nngram 1=5\nngram 2=3\n\n\\1-grams:\n-2\t<unk>\n-99\t<s>\t-0.5\n-1\t</s>\n-0.7\tcafé\t-0.25\n"
    "-0.9\tnoir\n\n\\2-grams:\n-0.1\t<s> café\n-0.2\tcafé noir\n0\tnoir </s>\n\n\\end\\\n"
)
FORMS = {
    "plain.arpa": ARPA.encode(),
    "zipped.arpa.gz": gzip.compress(ARPA.encode()),
    "windows.arpa": ARPA.replace("\n", "\r\n").encode("utf-8-sig"),
    "preamble.lm": ("Made by another tool\n\n" + ARPA.replace("\t", " ").replace("=", "=  ")).encode(),
    "rounded.arpa": ARPA.replace("0\tnoir <", "4.3e-08\tnoir <").encode(),
    "closed.arpa": ARPA.replace("-2\t<unk>\n", "").replace("1=5", "1=4").encode(),
}


@pytest.mark.parametrize("name", FORMS)
def test_other_tools_files_give_the_same_scores_quietly(tmp_path, capfd, name):
    (tmp_path / name).write_bytes(FORMS[name])
    model = NGramModel(tmp_path / name)
    cafe, noir = model.words.index("café"), model.words.index("noir")
    pairs = [(model.start, cafe), (cafe, noir), (noir, model.end), (model.start, noir), (cafe, cafe)]
    found = [model.log_probability([before], word) / math.log(10) for before, word in pairs]
    assert found == pytest.approx([-0.1, -0.2, 0, -1.4, -0.95], abs=1e-6)
    assert model.order == 2 and capfd.readouterr().err == ""


@pytest.mark.parametrize("order", [2, 3, 5])
def test_scores_are_those_of_kenlm(tmp_path, order):
    kenlm = pytest.importorskip("flashlight.lib.text.decoder.kenlm")
    from flashlight.lib.text.dictionary import Dictionary

    draw = random.Random(order)
    sentences = (" ".join(draw.choices("abcdef", [9, 5, 3, 2, 1, 1], k=6)) + "\n" for _ in range(60))
    (tmp_path / "text").write_text("".join(sentences))
    path = fedvox.lm(tmp_path / "text", out=tmp_path / "lm.arpa", order=order).path
    model = NGramModel(path)
    reference = kenlm.KenLM(str(path), Dictionary(model.words))
    for _ in range(200):
        words, state = [model.start, *draw.choices(range(len(model.words)), k=6)], reference.start(False)
        for place, word in enumerate(words[1:], 1):
            state, score = reference.score(state, word)
            assert model.log_probability(words[:place], word) == pytest.approx(score * math.log(10), abs=1e-5)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "There is no file"),
        ("Just some text.\n", "not an ARPA file"),
        ("mmap lm http://kheafield.com/code format version 5\n\0", "binary format"),
        (ARPA[:-30], "line 14 is not a score and a 2-gram"),
        (ARPA.removesuffix("\\end\\\n"), "cut short"),
        (ARPA.replace("-0.9", "nan"), "line 10 is not a score"),
        (ARPA.replace("2=3", "2=4"), "header counts"),
        (ARPA.replace("ngram 2=3\n", ""), "has order 1"),
        (ARPA.replace("-0.9\tnoir", "noir"), "line 10 is not a score"),
        (ARPA.replace("-1\t</s>\n", "").replace("1=5", "1=4"), "lacks <s> or </s>"),
    ],
)
def test_a_file_that_is_no_model_is_refused(tmp_path, content, message):
    if content:
        (tmp_path / "lm.arpa").write_text(content, "utf-8")
    with pytest.raises(FedvoxError, match=message):
        NGramModel(tmp_path / "lm.arpa")
