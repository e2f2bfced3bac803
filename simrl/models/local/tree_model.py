"""A transformers model run over a tree of tokens, and the probe that says whether a model can be."""

from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from simrl.models.local.tree import Branch, SequenceTree
from simrl.models.local.tree_attention import TreePass
from simrl.models.local.tree_store import TreeStore

_FROZEN = "the frozen layers' output"
_FEW_NODES = range(4, 65)
_LARGE_MATRIX = 2**17
_PROBE = ([1, 2, 3, 4, 5], [1, 2, 6, 7, 8])


class NoTree(Exception):
    """Why a model cannot be run over a tree."""


class TreeModel:
    def __init__(self, model: Any) -> None:
        """Raises `NoTree`. Which weights are trained must be settled by now."""
        _check_far_positions(model.config.get_text_config())
        self.model = model
        self._matrices = [
            module
            for module in model.modules()
            if type(module) is nn.Linear and module.weight.numel() >= _LARGE_MATRIX and model.device.type == "cpu"
        ]
        self._frozen: list[nn.Module] = []
        try:
            with torch.inference_mode(False):
                self._check_branches_stay_apart()
                self._check_logits(None)
        except Exception as error:  # A model's own code may fail in any way on what it was not written for.
            raise NoTree(str(error) if isinstance(error, NoTree | NotImplementedError) else _NOT_OURS) from error
        self._frozen = _frozen_layers(model)
        try:
            self.bytes_a_node = self._check_logits(TreeStore())
        except Exception:  # As when an upper layer reads a lower one's keys.
            self._frozen = []
            self.bytes_a_node = self._check_logits(TreeStore())

    @property
    def frozen_layers(self) -> int:
        """How many of the lowest layers an update need not compute again."""
        return len(self._frozen)

    def logits(
        self,
        branches: Sequence[Branch],
        wanted: Tensor,
        store: TreeStore | None = None,
        frozen: Tensor | None = None,
        recompute: bool = False,
    ) -> Tensor:
        """For the nodes whose places among the branches' tokens are `wanted`.

        `store` holds the nodes' ancestors, and is given the nodes. `frozen` is what `frozen_output` gave for them.
        With `recompute`, the backward pass runs each layer again, and little is kept for it.
        """
        model, tree = self.model, TreePass(branches, store, self.model.device)
        attending = partial(tree.attending, model.config.get_text_config())
        with ExitStack() as stack:
            stack.enter_context(attending())
            if model.device.type == "cpu" and model.dtype == torch.bfloat16:  # Adapters are kept in float32.
                stack.enter_context(torch.autocast("cpu"))
            # Most nodes are prompts and observations, and their logits would be most of the memory.
            head = model.get_output_embeddings()
            stack.enter_context(head.register_forward_pre_hook(lambda _, inputs: inputs[0].index_select(1, wanted)))
            if frozen is not None:
                stack.enter_context(_replaced(self._frozen, lambda layer, *_, **__: frozen[None]))
            elif store is not None and self._frozen:
                stack.enter_context(self._frozen[-1].register_forward_hook(partial(_keep_output, store, tree.slots)))
            if not torch.is_grad_enabled():
                stack.enter_context(_replaced(self._matrices, _product))
            elif recompute:
                layers = _layers(model)[len(self._frozen) :]
                stack.enter_context(_replaced(layers, partial(_checkpointed, attending)))
            ids = tree.tokens[None]
            # With no mask, transformers would take positions that start over for sequences that are packed.
            output = model(ids, attention_mask=torch.ones_like(ids), position_ids=tree.positions[None], use_cache=False)
        logits: Tensor = output.logits[0]
        return logits

    def frozen_output(self, sequences: Sequence[Sequence[int]], tree: SequenceTree, store: TreeStore) -> Tensor | None:
        """For each node of the sequences' tree, as the sampler computed it. None if it has not kept them all."""
        if not self._frozen:
            return None
        slots = np.empty(sum(len(branch.tokens) for branch in tree.branches), dtype=np.int64)
        for tokens, path in zip(sequences, tree.paths, strict=True):
            if len(stored := store.follow(array("q"), tokens)) < len(path):
                return None
            slots[path] = stored
        return store.read(_FROZEN, torch.from_numpy(slots).to(self.model.device))

    def _check_branches_stay_apart(self) -> None:
        """By the gradient, which is exactly 0 in any precision unless a layer, such as a recurrent one, mixes them."""
        inputs: list[Tensor] = []

        def watch(_: nn.Module, __: Any, output: Tensor) -> Tensor:
            inputs.append(output.detach().requires_grad_())
            return inputs[-1].clone()

        tree = SequenceTree.of(_PROBE)
        with torch.enable_grad(), self.model.get_input_embeddings().register_forward_hook(watch):
            last = self.logits(tree.branches, torch.tensor(tree.paths[1][-1:], device=self.model.device))
            (gradient,) = torch.autograd.grad(last[0, 0], inputs[0])
        if gradient[0, np.setdiff1d(tree.paths[0], tree.paths[1]).tolist()].any():
            raise NoTree("it has layers other than attention that look back")

    @torch.no_grad()
    def _check_logits(self, store: TreeStore | None) -> int:
        """Against the model's own, also with the frozen layers left out. Returns what the store takes for a node."""
        model, tree = self.model, SequenceTree.of(_PROBE)
        wanted = torch.tensor(tree.paths[1], device=model.device)
        if store is not None:
            for tokens in _PROBE:
                store.grow(path := store.follow(array("q"), tokens), tokens[len(path) :])
        logits = self.logits(tree.branches, wanted, store)
        if store is not None and self._frozen:
            logits = self.logits(tree.branches, wanted, frozen=self.frozen_output(_PROBE, tree, store))
        expected = model(torch.tensor(_PROBE[1:], device=model.device), use_cache=False).logits[0].float()
        tolerance = max(1e-4, 16 * torch.finfo(model.dtype).eps)
        if not (logits.float() - expected).norm() <= tolerance * expected.norm():
            raise NoTree(_NOT_OURS)
        return store.bytes_a_node if store is not None else 0


_NOT_OURS = "its attention does more than transformers' attention interface says"


def _check_far_positions(config: Any) -> None:
    """By the config, since these start only after thousands of tokens, where no quick probe reaches."""
    if getattr(config, "attn_temperature_tuning", False):
        raise NoTree("it scales a query by its place in the input, and not by its position id")
    rope = getattr(config, "rope_parameters", None) or {}
    if any(isinstance(own, dict) and own.get("rope_type") == "longrope" for own in (rope, *rope.values())):
        raise NoTree("its rotary frequencies change with the length of the whole input")


def _layers(model: Any) -> list[nn.Module]:
    return list(getattr(model.get_decoder(), "layers", ()))


def _frozen_layers(model: Any) -> list[nn.Module]:
    """The lowest layers, up to the first with a weight that is trained."""
    layers = _layers(model)
    trained = [any(weight.requires_grad for weight in layer.parameters()) for layer in layers]
    if not any(trained) or model.get_input_embeddings().weight.requires_grad:
        return []
    return layers[: trained.index(True)]


def _checkpointed(attending: Callable[[], Any], layer: nn.Module, *args: Any, **kwargs: Any) -> Any:
    """The second run comes after the pass has ended, so it must attend over the tree anew."""
    forward = partial(type(layer).forward, layer, **kwargs)
    return checkpoint(forward, *args, use_reentrant=False, context_fn=lambda: (nullcontext(), attending()))


def _keep_output(store: TreeStore, slots: Tensor, layer: nn.Module, inputs: Any, output: Tensor) -> None:
    store.write(_FROZEN, slots, output[0])


def _product(linear: nn.Linear, x: Tensor) -> Tensor:
    """For a few rows on a CPU, the transposed product is up to twice as fast."""
    if x.shape[:-1].numel() not in _FEW_NODES or linear.bias is not None:
        return nn.functional.linear(x, linear.weight, linear.bias)
    return (linear.weight @ x.flatten(0, -2).T).T.contiguous().unflatten(0, x.shape[:-1])


@contextmanager
def _replaced(modules: Sequence[Any], forward: Callable[..., Tensor]) -> Iterator[None]:
    for module in modules:
        vars(module)["forward"] = partial(forward, module)
    try:
        yield
    finally:
        for module in modules:
            del vars(module)["forward"]
