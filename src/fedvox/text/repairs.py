"""Undoing what a corpus's tools did to its transcripts: markup, escapes, tokenising and annotation codes.

This comes before `normalise`, whose rules never change, because manifests' fingerprints cover its result.
"""

import html
import html.entities
import re

from fedvox.text.language import language_code

# Nearly every transcript has none of these, and then needs no further look.
_SUSPECT = re.compile(r"[&<\[(\\*_%+!@/'0]")
_ENTITY = re.compile(r"&(?:amp;)*(#\d{1,7}|#x[\da-f]{1,6}|[a-z][a-z\d]{1,31});|&(nbsp)\b", re.IGNORECASE)
_ESCAPE = re.compile(r"\\u((?!d[89a-f])[\da-f]{4})|_x(00[\da-f]{2})_", re.IGNORECASE)  # JSON's and Excel's
# A lead byte and a continuation byte of UTF-8, as Windows-1252 and Windows-1251 show them.
_MOJIBAKE = re.compile("[Â-ïРС][\x80-¿ŒœŠšŸŽžƒˆ˜–-™ЁЂ-Џђ-џ]")

_EVENT = (
    r"laugh(?:s|ter|ing)?|chuckl(?:es?|ing)|giggl(?:es|ing)|cough(?:s|ing)?|sigh(?:s|ing)?|sneezes?|sniffs?"
    r"|gasps?|sobs|crying|breath(?:es|ing)?|inhales?|exhales?|clears throat|throat clearing|applause"
    r"|cheer(?:s|ing)|music(?: playing| plays)?|noises?|silence|pause|static|beeps?|(?:phone|bell) rings?"
    r"|cross-?talk|overlapping|inaudible|unintelligible|indistinct|indiscernible|unclear|sic|ph|phonetic"
    r"|rires?|applaudissements|musique|risas?|aplausos|música|ininteligible|risos|inaudível|risate|applausi"
    r"|musica|lacht|lachen|gelächter|beifall|applaus|musik|unverständlich|unv\.|gelach|onverstaanbaar"
    r"|śmiech|oklaski"
    r"|смех|смеётся|смеется|аплодисменты|музыка|неразборчиво|нрзб|ضحك|تصفيق|موسيقى|gülüşmeler|alkışlar"
    r"|笑声?|笑聲|掌声|掌聲|拍手|音乐|音樂|音楽|웃음|박수"
)
_EVENT_NOTE = rf"(?:(?:audience|all|both|background|long|short|upbeat|soft|loud) )?(?:{_EVENT})"
_CLOCK = r"\d{1,2}:\d\d(?::\d\d)?(?:[.,-]\d+)?"
_PUNCTUATION_TAGS = {"COMMA": ",", "PERIOD": ".", "QUESTIONMARK": "?", "EXCLAMATIONPOINT": "!"}

# (a character that the pattern needs, the pattern, its replacement), in order
_CODES = [
    (sign, re.compile(pattern), replacement)
    for sign, pattern, replacement in (
        ("0", r"^\s*0\s+\d{4,}\s+(?=[^\d\s])", ""),  # TIMIT's first and last sample
        ("\\", r"(?:\\[rntN])+", " "),
        ("<", r"(?i)<(rt|rp)>[^<]*</\1>", ""),  # The reading that is printed above a kanji repeats it.
        ("<", r"(?i)</?(?:[biu]|em|strong|font|span|ruby|su[bp])(?:\s+[\w-]+=[^<>]*)?>", ""),
        ("<", r"(?i)<\w+\s+[\w-]+=[^<>]*>", " "),
        ("<", rf" ?<({'|'.join(_PUNCTUATION_TAGS)})>", lambda tag: _PUNCTUATION_TAGS[tag[1]]),  # GigaSpeech
        ("<", r"</s>\s*\(\S+\)\s*$", ""),  # Sphinx ends a line with the utterance's id.
        ("(", r"(?<=[a-z'])\([2-9]\)(?!\S)", ""),  # TED-LIUM's second pronunciation: the(2)
        ("/", r"\([^()]+\)/\(([^()]+)\)", r"\1"),  # KsponSpeech's (as written)/(as spoken)
        ("(", rf"(?i)\(\s*{_EVENT_NOTE}\.?(?:,? {_CLOCK})?\s*\)", " "),
        ("（", rf"(?i)（(?:{_EVENT})）", " "),
        ("*", rf"(?i)\*{_EVENT_NOTE}\*", " "),
        ("(", r"\(\d{1,2}:\d\d:\d\d(?:[.,]\d+)?\)", " "),
        # Fillers and fragments in the Corpus of Spontaneous Japanese
        ("(", r"\([FD] ([^\x00-\x7f]+)\)", r"\1"),
        # Switchboard: a word said while laughing, a slip and its meaning, half a word, and a variant
        ("[", r"\[laughter-([a-z']+)\]", r"\1"),
        ("[", r"\[([a-z']{2,})/[a-z']{2,}\]", r"\1"),
        ("[", r"(?<=[a-z])\[[a-z']+\]-", "-"),
        ("_", r"(?<=[a-z])_1(?!\S)", ""),
        ("_", r"(?i)\bignore_time_segment_in_scoring\b", " "),
        ("%", r"(?i)(?<!\S)%(?:hesitation|noise|unk)\b", " "),
        ("+", r"\+\+[\w-]+\+\+", " "),
        ("!", r"(?<!\S)!(?:SIL|sil)\b", " "),
        ("@", r"@@ ", ""),  # a word in pieces
    )
]
_KOREAN_NOISES = re.compile(r"(?<!\S)[bnolu]/(?!\S)")
# An editor's insertion, which a reader reads, starts as a phrase does. A tag names a noise.
_INSERTION = re.compile(r"\[((?:[Oo]f|[Tt]he|[Hh]is|[Hh]er|[Tt]heir|[Aa]nd|[Tt]o|[Ff]or)(?: [\w'-]+){1,3})\]")
_ENDS_IN_EVENT = re.compile(rf"\b(?:{_EVENT}|rings|slams|opens|closes)$")
_SPLIT_CONTRACTION = re.compile(
    r"(?<=\w)(?: +(?=n['’]t\b)| +(?=['’] ?(?:s|d|m|t|ll|re|ve|clock)\b(?!['’]))"
    r"|(['’]) +(?=(?:s|d|m|t|ll|re|ve|clock)\b(?![-'’])))",
    re.IGNORECASE,
)
# Before Unicode 5.1 these letters were a consonant, a virama and a joiner. Without the joiner, which
# `normalise` drops at the end of a word, they spell another word.
_JOINED = {
    f"{consonant}\u200d": letter
    for consonant, letter in zip(("ണ്", "ന്", "ര്", "ല്", "ള്", "ക്", "ত্"), "ൺൻർൽൾൿৎ", strict=True)
}
_JOINED_LETTER = re.compile("|".join(_JOINED))
_UZBEK_LETTER = re.compile("(?<=[oOgG])['‘’`]")  # oʻ and gʻ, which may end a word


def repaired(written: str, language: str | None) -> str:
    """A transcript as its typist meant it. Tags such as [noise] stay, for `without_tags`."""
    code = language_code(language)
    if not written.isascii():
        written = _with_right_letters(written, code)
    elif not _SUSPECT.search(written):
        return written
    if "&" in written:
        written = _ENTITY.sub(_entity, written)
    if "\\" in written or "_" in written:
        written = _ESCAPE.sub(lambda escape: chr(int(escape[1] or escape[2], 16)), written)
    for sign, pattern, replacement in _CODES:
        if sign in written:
            written = pattern.sub(replacement, written)
    if code == "uz":
        written = _UZBEK_LETTER.sub("ʻ", written)
    if code in ("en", ""):
        if "[" in written:
            written = _INSERTION.sub(_insertion, written)
        if " '" in written or "' " in written or " n'" in written or "’" in written:
            written = _SPLIT_CONTRACTION.sub(r"\1", _SPLIT_CONTRACTION.sub(r"\1", written))
    return written


def _with_right_letters(written: str, code: str) -> str:
    if _MOJIBAKE.search(written):
        from ftfy import fix_encoding

        written = fix_encoding(written)
    if "\u200d" in written:
        written = _JOINED_LETTER.sub(lambda letter: _JOINED[letter[0]], written)
    return _KOREAN_NOISES.sub(" ", written) if code == "ko" else written


def _entity(entity: re.Match[str]) -> str:
    """A corpus in capitals has its entities in capitals too. What names no character, as in R&D;, stays."""
    name = entity[1] or entity[2]
    for spelling in (name, name.lower()):
        if name.startswith("#") or f"{spelling};" in html.entities.html5:
            return html.unescape(f"&{spelling};")
    return entity[0]


def _insertion(bracketed: re.Match[str]) -> str:
    return bracketed[0] if _ENDS_IN_EVENT.search(bracketed[1]) else f"({bracketed[1]})"
