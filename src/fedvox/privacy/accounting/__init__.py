"""From rounds to epsilon and back. None of it reads data or imports torch."""
