"""Refusing a private run whose speaker ids may not each stand for one person's speech."""

import re

import numpy as np

from fedvox.audio.decoder import Undecodable, open_decoder
from fedvox.errors import FedvoxError
from fedvox.manifest.index import Manifest
from fedvox.privacy.people.register import RegisteredSpeakers
from fedvox.runs.identities import roster_of

_MOST_IDS = 5  # of one person. A recording that more ids share is a prompt or a placeholder.
_CHAPTER = re.compile(r"((?:lbi-)?\d+)[-_]\d+")  # Kaldi's LibriSpeech recipe makes a speaker of each.
_OR_BY_ID = "Or set privacy.unit=id, and the guarantee is stated for an id and not for a person."


def check_ids_are_people(manifest: Manifest, people: RegisteredSpeakers) -> None:
    """`people` are the manifest's speakers, as the ledger knows them."""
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
    if rows := _rows_under_two_ids(manifest, people[~people.public & ~people.withdrawn]):
        raise FedvoxError(
            f"{manifest.path} has the same recordings under two speaker ids, as in rows {rows[0] + 1:,} and "
            f"{rows[1] + 1:,}. That person would be in the run twice, which epsilon does not cover. Remove "
            f"the repeated rows, and give each person one id. {_OR_BY_ID}"
        )


def _rows_under_two_ids(manifest: Manifest, people: RegisteredSpeakers) -> list[int]:
    """One recording's two rows, if half of some speaker's recordings are another speaker's too.

    Fewer prove nothing, since two turns of a conversation may start at the same moment. Nor does a file
    that cannot be decoded.
    """
    _, person, ids = np.unique(people.ids, return_inverse=True, return_counts=True)
    if not (repeated := set(people.speakers[(ids[person] > 1) & (ids[person] <= _MOST_IDS)].tolist())):
        return []
    roster, first_row = roster_of(manifest), dict[int, int]()
    for position, speaker in enumerate(roster.speakers):
        if speaker in repeated:
            rows = manifest.rows(speaker).tolist()
            own = dict(zip(roster.identity(position).recordings, rows, strict=True))
            shared = [recording for recording in own if recording in first_row]
            if 2 * len(shared) >= len(own) and _channels(manifest.audio_path(own[shared[0]])):
                return sorted([first_row[shared[0]], own[shared[0]]])
            first_row |= own
    return []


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
