import re

import pytest

from fedvox.corpora.readers.pipes import MIXED, parse_pipe
from fedvox.errors import FedvoxError


@pytest.mark.parametrize(
    ("command", "channel"),
    [
        ("flac -c -d -s {} |", None),
        ("/usr/bin/flac -cds {} 2>/dev/null|", None),
        ("flac --decode --stdout {} | sox -t wav - -r16k -t wav - remix 2 |", 1),
        ("sox {} -t wav -r 16000 -b 16 -e signed-integer - |", None),
        ("sox -t flac {} -c 1 -t wav - |", MIXED),
        ("sox {} -t wav - remix 1 rate -v 16k dither |", 0),
        ("sph2pipe -f wav -p -c 2 {} |", 1),
        ("ffmpeg -nostdin -v error -i {} -f wav -acodec pcm_s16le -ar 16000 -ac 1 pipe:1 |", MIXED),
        ("ffmpeg -i {} -map_channel 0.0.1 -f wav - |", 1),
        ('ffmpeg -i {} -af "pan=mono|c0=FR,aresample=8000" -ac 1 -f wav - |', 1),
        ("ffmpeg -i {} -af channelmap=0 -f wav - |", 0),
    ],
)
def test_a_conversion_gives_its_file_and_channel(command, channel):
    for written, path in {"a.flac": "a.flac", "'my (1).flac'": "my (1).flac", r"a\ b": "a b"}.items():
        assert parse_pipe(command.format(written), "") == (path, channel)


@pytest.mark.parametrize(
    ("command", "part"),
    [
        ("cat a.wav |", "cat"),
        ("sox a.wav -t wav - speed 0.9 |", "speed 0.9"),
        ("flac -cd a.flac | sox -t wav - -t wav - trim 1 2 |", "trim 1 2"),
        ("sox -r 8000 a.wav -t wav - |", "-r"),
        ("sox -m a.wav b.wav -t wav - |", "-m"),
        ("sox a.wav b.wav -t wav - |", "b.wav"),
        ("sox a.wav -t wav - remix 2 1 |", "remix 2 1"),
        ("flac -cd --skip=16000 a.flac |", "--skip"),
        ("flac -cd a.flac | flac -cd b.flac |", "b.flac"),
        ("sph2pipe -f wav -t 1:2 a.sph |", "-t"),
        ("ffmpeg -ss 3 -i a.mp4 -f wav - |", "-ss"),
        ("ffmpeg -i a.mp4 -i b.mp4 -f wav - |", "-i"),
        ("ffmpeg -i a.mp4 -map 0:a:1 -f wav - |", "-map 0:a:1"),
        ("ffmpeg -i a.mp4 -af atempo=1.1 -f wav - |", "atempo=1.1"),
        ("ffmpeg -i a.mp4 -af channelmap=1 -af aresample=8000 -f wav - |", "its several filter options"),
        ("ffmpeg -f concat -i list.txt -f wav - |", "-f concat"),
        ("ffmpeg -i file:///a.mp4 -f wav out.wav |", "out.wav"),
        ("flac -cd $CORPUS/a.flac |", "$"),
        ("flac -cd a.flac; true |", ";"),
        ("flac -cd 'a.flac |", "'"),
    ],
)
def test_anything_more_is_refused_by_name(command, part):
    with pytest.raises(FedvoxError, match=re.escape(f"cannot vouch for {part!r}")):
        parse_pipe(command, "")


def test_a_redirection_inside_quotes_is_part_of_the_name():
    assert parse_pipe("flac -cd 'a 2>/dev/null b' 2>/dev/null |", "").path == "a 2>/dev/null b"
