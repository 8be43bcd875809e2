"""What every reader is given."""

from dataclasses import dataclass, field
from pathlib import Path

from fedvox.corpora.readers.listing import ALWAYS_KEPT, Keep
from fedvox.corpora.readers.tables.columns import SPEAKER, TEXT, Columns


@dataclass(frozen=True)
class Request:
    keep: Keep = field(default_factory=ALWAYS_KEPT.copy)  # the columns that entries carry
    columns: Columns = field(default_factory=Columns)
    untranscribed: bool = False  # whether a corpus without any text is found too
    language: str | None = None  # chooses among a recording's subtitles
    audio_folder: Path = Path("audio")  # for audio that a table holds inside itself

    @property
    def beside_audio(self) -> tuple[str, ...]:
        """The columns of which a table needs one. A list of files and nothing else is no corpus."""
        return TEXT + SPEAKER if self.untranscribed else TEXT
