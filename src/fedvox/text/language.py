"""Language tags, such as fr, fra, fr-CA and zh_CN."""

import re
from functools import cache

import langcodes

LANGUAGE_CODE = re.compile(r"[A-Za-z]{2,3}(?:[-_][A-Za-z0-9]+)*")


def subtags(tag: str | None) -> list[str]:
    """The language as the tag spells it, and then any script, region or variant, in lower case."""
    return re.split("[-_]", (tag or "").lower())


@cache
def language_code(tag: str | None) -> str:
    """The one code of a language, however it is tagged: fr for fra, fre and fr-CA, and zh for cmn.

    What is no tag comes back as it is, and None as the empty string.
    """
    code = subtags(tag)[0]
    if not LANGUAGE_CODE.fullmatch(code):
        return code
    return langcodes.Language.get(code).prefer_macrolanguage().language or code
