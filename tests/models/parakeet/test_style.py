"""A target has the corpus's words, and the model's own style wherever the corpus has none."""

import pytest

from fedvox.models.parakeet.style import restyled
from fedvox.text.style import styled


@pytest.mark.parametrize(
    ("written", "heard", "target"),
    [
        ("WELL IS MARK IN PARIS", "Well, is Mark in Paris?", "Well, is Mark in Paris?"),
        ("no we left nasa did", "No. We left. NASA did!", "No. We left. NASA did!"),
        ("I SAW MARK AND A DOG", "I saw Marc, and a Frog.", "I saw Mark, and a dog."),
        ("IT RAINED THEN WE LEFT", "It rains. When we left", "It rained. Then we left."),
        ("IS IT PARIS NOW", "Is it Paris?", "Is it Paris now?"),
        ("YES WE CAN", "Yes,,, we can......", "Yes, we can."),
        ("THE CAT SAT", "Cat sat.", "The cat sat."),
        ("THE U.S. ARMY LEFT NOW", "The U.S. army left now.", "The U.S. army left now."),
        ("COMO ESTAS", "¿Como estas?", "¿Como estas?"),
        # What is heard in no style, or not at all, still gives a sentence.
        ("YES I CAN", "yes i can,", "Yes I can."),
        ("YES WE CAN", "YES WE CAN", "Yes we can."),
        ("JOHN LIKES RICE", "Джун лакс рис.", "John likes rice."),
        ("YES WE CAN", "", "Yes we can."),
        # What the corpus does say is kept.
        ("we met, then paris fell!", "We met. Then Paris fell.", "We met, then Paris fell!"),
        ("We met mark in Paris", "We met Mark, in paris.", "We met mark, in Paris."),
        ("", "Hello.", ""),
    ],
)
def test_a_target_takes_from_what_was_heard_only_what_the_corpus_leaves_open(written, heard, target):
    assert restyled(styled(written, "en"), heard) == target
