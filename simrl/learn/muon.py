"""Muon (Jordan et al., 2024) in float32. torch's own works in bfloat16, which most CPUs only emulate."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


class Muon(torch.optim.Optimizer):
    def __init__(self, matrices: Iterable[Tensor], lr: float, momentum: float = 0.95) -> None:
        # Matrices of one shape form a group, and are orthogonalised together.
        by_shape: dict[torch.Size, list[Tensor]] = {}
        for matrix in matrices:
            by_shape.setdefault(matrix.shape, []).append(matrix)
        super().__init__([{"params": group} for group in by_shape.values()], {"lr": lr, "momentum": momentum})

    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            gradient = torch.stack([matrix.grad for matrix in group["params"]])
            velocity = group.setdefault("velocity", torch.zeros_like(gradient)).lerp_(gradient, 1 - group["momentum"])
            updates = _orthogonalise(gradient.lerp(velocity, group["momentum"]))
            for matrix, update in zip(group["params"], updates, strict=True):
                matrix.data.add_(update, alpha=-group["lr"] * max(1, matrix.shape[0] / matrix.shape[1]) ** 0.5)


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps towards the nearest semi-orthogonal matrices."""
    if matrices.shape[-2] > matrices.shape[-1]:
        return _orthogonalise(matrices.mT).mT
    x: Tensor = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
    return x
