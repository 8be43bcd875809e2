"""The functions behind the commands, under the commands' names. Some modules here import no torch."""
