"""Where release 0.1 had `Plan`. Programs that read a stored run's identity import it from here."""

from simrl.train.plan import Plan

__all__ = ["Plan"]
