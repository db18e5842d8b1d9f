"""Decision trees as arrays, so that they save and export like any other layer."""

from collections.abc import Sequence
from typing import Any, NamedTuple, final

import numpy as np
import torch
from torch import Tensor, nn

from layerwise.data.spec import Spec
from layerwise.hardware import in_parallel, runs_compiled
from layerwise.layers.base import Layer
from layerwise.ops.cost import Atomic
from layerwise.records import saved

_COMPILED_ROWS = 200  # For fewer, loading Numba takes longer than it saves.


class Tree(NamedTuple):
    """An entry for each node, the root first. A row goes left if its value is at most the split."""

    is_leaf: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    right: np.ndarray
    value: np.ndarray  # (nodes, outputs)
    depth: int


@saved
@final
class DecisionTrees(Layer):
    """The sum of the trees' leaves; with `log`, its logarithm."""

    def __init__(self, n_components: int, trees: int, leaves: int, depth: int, log: bool) -> None:
        self.n_components = n_components
        self.trees = trees
        self.leaves = leaves
        self.depth = depth
        self.log = log

    @property
    def title(self) -> str:
        return f"DecisionTrees({self.trees:,})"

    def build(self, spec: Spec) -> tuple[nn.Module, Spec]:
        return Forest(self, spec.size), Spec.of(self.n_components)

    @classmethod
    def of(cls, trees: Sequence[Tree], inputs: int, log: bool) -> tuple["DecisionTrees", "Forest"]:
        is_leaf, feature, threshold, left, right, value = (
            np.concatenate([tree[field] for tree in trees]) for field in range(6)
        )
        sizes = [len(tree.is_leaf) for tree in trees]
        roots, order = np.cumsum(sizes) - sizes, np.argsort(~is_leaf, kind="stable")
        places = np.argsort(order)
        children = np.stack([left, right], 1) + roots.repeat(sizes)[:, None]
        children[is_leaf] = np.flatnonzero(is_leaf)[:, None]
        # The largest float32 that is not above the threshold sends every row the same way.
        rounded = threshold.astype(np.float32)
        rounded = np.where(rounded > threshold, np.nextafter(rounded, np.float32(-np.inf)), rounded)
        depth = max(tree.depth for tree in trees)
        layer = cls(value.shape[1], len(trees), int(is_leaf.sum()), int(depth), log)
        module = Forest(layer, inputs)
        arrays = {
            "roots": places[roots],
            "features": (feature * ~is_leaf)[order].astype(np.int32),
            "thresholds": rounded[order],
            "branches": places[children[order]].ravel(),
            "values": value[is_leaf],
        }
        module.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
        return layer, module


class Forest(Atomic):
    """The leaves are numbered first, and both branches of a leaf lead back to it."""

    operation = "trees"

    roots: Tensor
    features: Tensor
    thresholds: Tensor
    branches: Tensor
    values: Tensor

    def __init__(self, layer: DecisionTrees, inputs: int) -> None:
        super().__init__()
        self.depth, self.log, self.inputs = layer.depth, layer.log, inputs
        nodes = 2 * layer.leaves - layer.trees
        for name, size in {"roots": layer.trees, "features": nodes, "branches": 2 * nodes}.items():
            self.register_buffer(name, torch.zeros(size, dtype=torch.int32))
        self.register_buffer("thresholds", torch.zeros(nodes))
        self.register_buffer("values", torch.zeros(layer.leaves, layer.n_components))
        self.register_load_state_dict_post_hook(_check_indices)

    def forward(self, values: Tensor) -> Tensor:
        sums = (self._compiled if runs_compiled(values, _COMPILED_ROWS) else self.plain)(values)
        return sums.log() if self.log else sums

    def plain(self, values: Tensor) -> Tensor:
        nodes = torch.zeros_like(values[:, :1], dtype=torch.int64) + self.roots
        for _ in range(self.depth):
            goes_right = values.gather(1, self.features[nodes].long()) > self.thresholds[nodes]
            nodes = self.branches[2 * nodes + goes_right.long()].long()
        return self.values[nodes].sum(1)

    def _compiled(self, values: Tensor) -> Tensor:
        from layerwise.ops.tree_kernel import add_leaves

        rows = values.float().contiguous().numpy()
        sums = np.zeros((len(rows), self.values.shape[1]), np.float32)
        roots, features, branches = (
            indices.numpy().view(np.uint32)
            for indices in (self.roots, self.features, self.branches)
        )
        model = roots, features, branches, self.thresholds.numpy(), self.values.numpy(), self.depth
        least = max(64, 50_000 // len(self.roots))
        in_parallel(lambda part: add_leaves(rows[part], *model, sums[part]), len(rows), least)
        return torch.from_numpy(sums)


def _check_indices(forest: Forest, _: Any) -> None:
    """The kernel trusts them, and a file may have been tampered with."""
    nodes = len(forest.features)
    limits = (forest.roots, nodes), (forest.branches, nodes), (forest.features, forest.inputs)
    if not all(0 <= int(indices.min()) <= int(indices.max()) < end for indices, end in limits):
        raise ValueError("a tree points outside its nodes or its input")
