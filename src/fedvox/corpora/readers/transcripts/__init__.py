"""The transcript beside a recording: plain text, subtitles, or an annotation tool's tiers."""
