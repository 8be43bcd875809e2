"""How fedvox speaks to its users: one exception and one logger."""

import logging

log = logging.getLogger("fedvox")


class FedvoxError(Exception):
    """A mistake that the user can cure. The message names the file, line or key, and the cure."""
