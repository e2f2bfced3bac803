"""Effects: the exact, model-free forms of a perturbation.

Each kind is one subclass of `base.Effect` in one file of this package, and is found by being there.
"""

from functools import reduce
from importlib import import_module
from operator import or_
from pkgutil import iter_modules
from typing import TYPE_CHECKING, Annotated, get_args

from pydantic import Field

from simrl.effects.base import Effect

KINDS: dict[str, type[Effect]] = {
    get_args(found.model_fields["kind"].annotation)[0]: found
    for module in iter_modules(__path__, f"{__name__}.")
    for found in vars(import_module(module.name)).values()
    if isinstance(found, type) and issubclass(found, Effect) and get_args(found.model_fields["kind"].annotation)
}

if TYPE_CHECKING:
    AnyEffect = Effect
else:
    AnyEffect = Annotated[reduce(or_, KINDS.values()), Field(discriminator="kind")]
