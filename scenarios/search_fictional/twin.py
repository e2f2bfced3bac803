"""The three search tools, answering from whichever world a task has drawn."""

from simrl.worlds.tools import SearchTools

__all__ = ["SearchTools"]
