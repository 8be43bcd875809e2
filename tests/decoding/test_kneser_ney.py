"""The estimate, written as ARPA and read by KenLM, against the formulas worked an n-gram at a time."""

import math
from collections import Counter, defaultdict

import numpy as np
import pytest

import fedvox
from fedvox.decoding.arpa import NGramModel


class Textbook:
    """Interpolated modified Kneser-Ney, by recursion."""

    def __init__(self, sentences, order):
        marked = [("<s>", *each, "</s>") for each in sentences]
        seen = Counter(
            s[at : at + n] for s in marked for n in range(1, order + 1) for at in range(len(s) - n + 1)
        )
        del seen["<s>",]
        preceded = Counter(gram[1:] for gram in seen)
        self.after, spectrum = defaultdict(dict), Counter()
        for gram, count in seen.items():
            count = count if len(gram) == order or gram[0] == "<s>" else preceded[gram]
            self.after[gram[:-1]][gram[-1]] = count
            spectrum[len(gram), count] += 1
        self.discounts, self.estimated = {}, 0
        for n in range(1, order + 1):
            n1, n2, n3, n4 = (spectrum[n, count] for count in (1, 2, 3, 4))
            self.discounts[n] = [0, 0.5, 1, 1.5]
            if n1 and n2 and n3:
                y = n1 / (n1 + 2 * n2)
                if min(found := [1 - 2 * y * n2 / n1, 2 - 3 * y * n3 / n2, 3 - 4 * y * n4 / n3]) > 0:
                    self.discounts[n], self.estimated = [0, *found], self.estimated + 1

    def probability(self, history, word):
        lower = self.probability(history[1:], word) if history else 1 / (len(self.after[()]) + 1)
        counts, discounts = self.after[history], self.discounts[len(history) + 1]
        if not counts:
            return lower
        count, freed = counts.get(word, 0), sum(discounts[min(each, 3)] for each in counts.values())
        return (count - discounts[min(count, 3)] + freed * lower) / sum(counts.values())


def zipf_sentences(count):
    rng = np.random.default_rng(0)
    return [[f"w{n}" for n in rng.zipf(1.4, rng.integers(1, 9)) % 150] for _ in range(count)]


@pytest.mark.parametrize(
    ("sentences", "order", "estimated"),
    [
        (zipf_sentences(150), 2, 2),
        (zipf_sentences(150), 4, 3),
        ([["a", "a", "b"], ["b"]], 3, 0),
        ([["a"]], 6, 0),
    ],
)
def test_the_file_holds_the_textbooks_probabilities(tmp_path, sentences, order, estimated):
    (tmp_path / "text").write_text("\n".join(map(" ".join, sentences)))
    model = NGramModel(fedvox.lm(tmp_path / "text", out=tmp_path / "lm.arpa", order=order).path)
    textbook = Textbook(sentences, order)
    assert textbook.estimated >= estimated  # orders whose discounts come from the text
    words = [word for word in model.words if word != "<s>"]
    spoken = [("<s>", *each)[:length] for each in sentences[:6] for length in (1, 2, 5)]
    for history in {(), ("<unk>",), (words[-1], words[-1]), *spoken}:
        history = history[1 - order :]
        numbers = list(map(model.words.index, history))
        found = [math.exp(model.log_probability(numbers, model.words.index(word))) for word in words]
        assert found == pytest.approx([textbook.probability(history, word) for word in words], rel=1e-4)
        assert sum(found) == pytest.approx(1, abs=1e-4)
