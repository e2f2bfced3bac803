"""The settings of a sandboxed shell."""

from simrl.scenario.real.base import Real


class RealShell(Real):
    """A shell in a sandbox."""

    named_by = ("shell",)

    shell: bool
