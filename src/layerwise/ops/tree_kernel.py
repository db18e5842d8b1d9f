"""Walking many decision trees, compiled. `Forest.plain` is its reference."""

import numpy as np

from layerwise.ops.kernels import kernel

_BLOCK = 64


@kernel
def add_leaves(
    rows: np.ndarray,
    roots: np.ndarray,
    features: np.ndarray,
    branches: np.ndarray,
    thresholds: np.ndarray,
    values: np.ndarray,
    depth: int,
    sums: np.ndarray,
) -> None:
    """A block of rows steps down together, so that no branch waits on a comparison."""
    nodes, last_leaf = np.empty(_BLOCK, np.uint32), np.uint32(len(values) - 1)
    for start in range(0, len(rows), _BLOCK):
        block, totals = rows[start : start + _BLOCK], sums[start : start + _BLOCK]
        for root in roots:
            nodes[:] = root
            for _ in range(depth):
                highest = np.uint32(0)
                for i in range(len(block)):
                    node = nodes[i]
                    side = np.uint32(block[i, features[node]] > thresholds[node])
                    nodes[i] = branches[node + node + side]
                    highest = max(highest, nodes[i])
                if highest <= last_leaf:
                    break
            for i in range(len(block)):
                leaf = min(nodes[i], last_leaf)
                for output in range(values.shape[1]):
                    totals[i, output] += values[leaf, output]
