"""What verl needs to train on a CPU. verl imports this in each of its processes, by `options.process_environment`.

Ray is told that the machine has a GPU, since verl places its workers by that resource.
"""

import os
from types import SimpleNamespace
from typing import Any

import psutil
import torch
from verl.plugin.platform.platform_cuda import PlatformCUDA
from verl.plugin.platform.platform_manager import PlatformRegistry


def _nothing(*_: Any, **__: Any) -> int:
    return 0


_MEMORY_CALLS = ("memory_allocated", "memory_reserved", "max_memory_allocated", "max_memory_reserved")
_DEVICE = SimpleNamespace(
    **vars(torch.cpu)
    | dict.fromkeys((*_MEMORY_CALLS, "reset_peak_memory_stats", "empty_cache", "ipc_collect"), _nothing)
    | {
        "is_available": lambda: False,
        "mem_get_info": lambda *_: (psutil.virtual_memory().available, psutil.virtual_memory().total),
        "get_device_name": lambda *_: "CPU",
        "get_rng_state": torch.get_rng_state,
        "set_rng_state": torch.set_rng_state,
    }
)


@PlatformRegistry.register(platform="cpu")
class CpuPlatform(PlatformCUDA):  # type: ignore[misc]
    device_name = vendor_name = "cpu"
    device_module = _DEVICE
    set_device = synchronize = empty_cache = set_allocator_settings = manual_seed = manual_seed_all = _nothing

    def is_available(self) -> bool:
        return True

    def current_device(self) -> str:
        return "cpu"

    def device_count(self) -> int:
        return 1

    def communication_backend_name(self) -> str:
        return "gloo"

    def is_ipc_supported(self) -> bool:
        return False


# In a training worker. verl would ask for the backend "cpu:gloo,cpu:gloo", which torch refuses.
if "WG_PREFIX" in os.environ and not torch.distributed.is_initialized():
    torch.distributed.init_process_group("gloo")
    # It also pins the memory of the KL term's reference model, for a GPU to read.
    torch.Tensor.pin_memory = lambda tensor, *_, **__: tensor  # type: ignore[method-assign]
