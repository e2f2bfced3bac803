"""The settings of a backend of the user's own."""

from simrl.scenario.code import Code
from simrl.scenario.real.base import Real


class RealPython(Real):
    """A class of the user's own, which answers the calls and may grade the episode."""

    named_by = ("python",)

    python: Code
    offline: bool = False
    """It reaches nothing outside its process. So it also answers in simulation, where it takes the twin's place."""

    @property
    def has_grader(self) -> bool:
        return self._defines("grade")

    def uses(self, placeholder: str) -> bool:
        return self._defines("state")

    def _defines(self, method: str) -> bool:
        return callable(getattr(self.python.load(), method, None))
