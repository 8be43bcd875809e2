"""Running a recipe across machines with Flower.

`fedvox.deploy` names both this package and a function of the public API, so calling the package calls that.
"""

import pkgutil
import sys
from types import ModuleType


class _CallablePackage(ModuleType):
    def __call__(self, *arguments: object, **options: object) -> object:
        return pkgutil.resolve_name("fedvox.api:deploy")(*arguments, **options)


sys.modules[__name__].__class__ = _CallablePackage
