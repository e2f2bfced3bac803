"""Lets verl run where a recent TRL is installed too. verl imports this first, by `options.process_environment`.

verl patches TRL's value head into any model that it builds, and fails if TRL is there without one.
"""

from importlib.util import find_spec
from pathlib import Path

from verl.utils import import_utils

if (trl := find_spec("trl")) and not any(Path(str(trl.origin)).parent.rglob("modeling_value_head.py")):
    import_utils.is_trl_available = lambda: False
