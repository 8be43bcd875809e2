"""Refusing a private run whose speaker ids may not each stand for one person's speech."""

import re

import numpy as np

from fedvox.audio.decoder import Undecodable, open_decoder
from fedvox.errors import FedvoxError
from fedvox.manifest.index import Manifest

_CHAPTER = re.compile(r"((?:lbi-)?\d+)[-_]\d+")  # Kaldi's LibriSpeech recipe makes a speaker of each.
_OR_BY_ID = "Or set privacy.unit=id, and the guarantee is stated for an id and not for a person."


def check_ids_are_people(manifest: Manifest) -> None:
    readers = [named[1] for speaker in manifest.speakers if (named := _CHAPTER.fullmatch(speaker))]
    if repeats := len(readers) - len(set(readers)):
        raise FedvoxError(
            f"{repeats:,} speaker ids of {manifest.path} look like further chapters of a reader, in the form "
            "READER-CHAPTER, so the guarantee would cover a chapter and not a person. Give each reader one "
            f"id, as in Kaldi's utt2spk, and run `fedvox prepare` again. {_OR_BY_ID}"
        )
    if calls := _mixed_calls(manifest):
        raise FedvoxError(
            f"{calls:,} recordings of {manifest.path} have several speakers and several channels, which are "
            "averaged, so one speaker's data may hold the other's speech. Give each row its `channel`, "
            f"counted from 0. {_OR_BY_ID}"
        )


def _mixed_calls(manifest: Manifest) -> int:
    order = np.argsort(manifest.audio_checksums, kind="stable")
    _, starts, counts = np.unique(manifest.audio_checksums[order], return_index=True, return_counts=True)
    speaker_of_row, calls = manifest.speaker_numbers[order], 0
    shared = np.minimum.reduceat(speaker_of_row, starts) != np.maximum.reduceat(speaker_of_row, starts)
    for start, count in zip(starts[shared].tolist(), counts[shared].tolist(), strict=True):
        audio = manifest.audio_path(int(order[start]))
        if _channels(audio) > 1:
            sources = map(manifest.source, order[start : start + count].tolist())
            rows = [row for row in sources if row.audio == audio]  # Two paths may share a checksum.
            calls += len({row.speaker for row in rows}) > 1 and any(row.channel is None for row in rows)
    return calls


def _channels(audio: str) -> int:
    try:
        with open_decoder(audio) as decoder:
            return decoder.channels
    except (OSError, Undecodable):  # Its speakers' updates count as zero.
        return 0
