"""Where release 0.1 had these. Programs that open a stored policy import them from here."""

from simrl.models.local.policy import load_policy, save_policy

__all__ = ["load_policy", "save_policy"]
