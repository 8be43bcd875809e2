"""Running a recipe across machines with Flower. Calling this package calls `fedvox.api.deploy`.

Only `apps`, `messages` and `nodes` import Flower.
"""

from fedvox.plugins import make_callable

make_callable(__name__, "fedvox.api:deploy")
