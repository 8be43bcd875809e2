import pytest

from fedvox import FedvoxError
from fedvox.manifest.index import Manifest
from fedvox.text import normalise
from fedvox.text.repairs import repaired
from tests.builders import write_rows
from tests.corpus_builders import prepared, said, write, write_clip


@pytest.mark.parametrize(
    ("language", "written", "text"),
    [
        ("en", "a&nbsp;b &amp;nbsp; it&#39;s it &apos;s &QUOT;c&quot; &lt;unk&gt;", "a b it's it's c"),
        ("fr", "l&rsquo;&eacute;t&#xE9;", "l'été"),
        ("en", '<font color="#fff" face="A B C">un<i>believ</i>able</font><br/>yes', "unbelievable yes"),
        ("en", r"one\ntwo_x000D_ caf\u00e9", "one two cafe"),
        ("en", "donâ€™t", "don't"),
        ("de", "schÃ¶n", "schön"),
        ("ru", "РџСЂРёРІРµС‚ РјРёСЂ", "привет мир"),
        ("en", "i 'll go, we DO N'T, it ' s six o 'clock, i’ m", "i'll go we don't it's six o'clock i'm"),
        ("en", "0 58080 Chapter one.", "chapter one"),
        ("en", "the(2) end <sil> {NOISE}", "the end"),
        ("en", "<s> go on </s> (an4-01)", "go on"),
        ("en", "[laughter-yes] th[e]- them_1 %HESITATION ++garbage++ !SIL", "yes th them"),
        ("en", "so (laughs) we (Inaudible 00:03) went *coughs* (00:01:02)", "so we went"),
        ("en", "He met [the president] [the door slams]", "he met the president"),
        ("ko", "b/ (70%)/(칠십 퍼센트) 정도", "칠십 퍼센트 정도"),
        ("ja", "(F えー)<ruby>漢字<rt>かんじ</rt></ruby>（笑）", "えー漢字"),
        ("ml", "അവന്\u200d അവന്", "അവൻ അവന്"),
        ("uz", "bog' tog‘", "bogʻ togʻ"),
    ],
)
def test_what_tools_added_is_no_word(language, written, text):
    assert normalise(repaired(written, language), language) == text


@pytest.mark.parametrize(
    ("language", "written"),
    [
        ("en", "R&D; AT&T and Q&A"),
        ("en", "the letter 's' and the dogs' day, get 'em"),
        ("en", "Generations (Of Gospel Music), a noise (or two)"),
        ("en", "1990 2000 were good years, 0 degrees"),
        ("nl", "hij komt 's morgens"),
        ("pt", "SÃO PAULO, IRMÃ"),
        ("fr", "« Il a été… »"),
    ],
)
def test_spoken_text_stays(language, written):
    assert repaired(written, language) == written


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ("0 8000 She had your suit.\n", "she had your suit"),
        ("2260 4600 she\n4600 18640 had\n", "she had"),
        ("0 2500000 sil\n2500000 4100000 yes\n", "yes"),
        ("0.000000\t0.480000\tyes\r\n", "yes"),
        ("utt_01 yes", "yes"),
        ("1990 2000 were good", "1990 2000 were good"),
        ("1 2 3 go", "1 2 3 go"),
    ],
)
def test_times_and_ids_before_the_words_go(tmp_path, content, text):
    write_clip(tmp_path / "corpus/ann/utt_01.wav")
    write(tmp_path / "corpus/ann/utt_01.txt", content)
    manifests, _ = prepared(tmp_path / "corpus", tmp_path / "out", language="en")
    assert said(manifests["corpus"]) == [("ann", text)]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-16", "utf-32-le"])
@pytest.mark.parametrize("text", ["Chapter one", "\nno", "привет"])
def test_utf16_is_refused_by_name(tmp_path, encoding, text):
    write_clip(tmp_path / "corpus/ann/a.wav")
    (tmp_path / "corpus/ann/a.txt").write_bytes(text.encode(encoding))
    with pytest.raises(FedvoxError, match=r"a\.txt is not UTF-8.*UTF-16"):
        prepared(tmp_path / "corpus", tmp_path / "out")


def test_a_row_that_lost_a_letter_is_skipped(tmp_path):
    for name in "ab":
        write_clip(tmp_path / f"{name}.wav")
    table = write(tmp_path / "t.csv", "path,text\na.wav,sch\ufffdn\nb.wav,i 'll\n")
    manifests, skipped = prepared(table, tmp_path / "out")
    assert (said(manifests["t"]), skipped) == ([(None, "i'll")], {"text with lost characters": 1})


def test_repairs_leave_fingerprints_and_stored_rows_as_they_were(tmp_path):
    row = {"audio_filepath": str(write_clip(tmp_path / "a.wav")), "duration": 0.5, "lang": "en"}
    other_tool = Manifest(write_rows(tmp_path / "a.jsonl", [row | {"text": "i 'll&nbsp;go"}]))
    stored_row = row | {"text": "i ll nbsp go", "written": "i 'll&nbsp;go", "fedvox": 1}
    stored = Manifest(write_rows(tmp_path / "b.jsonl", [stored_row]))
    assert (other_tool[0].text, stored[0].text) == ("i'll go", "i ll nbsp go")
    assert other_tool.fingerprint() == stored.fingerprint()
