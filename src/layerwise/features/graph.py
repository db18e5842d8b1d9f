"""The neighbour graph, and spreading labels over it by Poisson learning."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from layerwise.training.neighbours import nearest

NEIGHBOURS = 10
_LEAST_SOLVER_STEPS = 40
_FILTER_ROUNDS, _FILTER_DEGREE = 4, 30


class Graph:
    """Each point joined to its nearest neighbours, with weights that follow the local density."""

    def __init__(self, distances: Tensor, neighbours: Tensor) -> None:
        """From each point's squared distances to its nearest others, and their positions."""
        self.distances, self.neighbours = distances, neighbours
        size, count = self.neighbours.shape
        weights = torch.exp(-4 * distances / (distances[:, -1:] + 1e-9))
        edges = (
            weights.cpu().numpy().ravel(),
            self.neighbours.cpu().numpy().ravel(),
            np.arange(size + 1) * count,
        )
        matrix = sparse.csr_array(edges, shape=(size, size))
        matrix = matrix + matrix.T
        scale = sparse.diags_array(matrix.sum(1) ** -0.5)
        matrix = (scale @ matrix @ scale).tocsr()
        self._scale, self._weights, self._columns, self._starts = (
            torch.from_numpy(array).to(neighbours.device)
            for array in (
                scale.diagonal()[:, None],
                matrix.data,
                matrix.indices,
                matrix.indptr[:-1],
            )
        )

    @classmethod
    def of(cls, points: Tensor) -> "Graph":
        return cls(*nearest(points, NEIGHBOURS))

    def spread(self, points: Tensor, sources: Tensor, leak: float) -> Tensor:
        """Solve `(L + leak D) u = sources` by conjugate gradients, every column at once.

        Unlike clamping the labelled points, treating them as sources does not flatten to a constant
        when they are few (Calder, Cook, Thorpe and Slepcev, 2020). `leak` is the share of a
        label's influence that is lost at each step.
        """
        residual = sources.new_zeros(len(self._scale), sources.shape[1]).index_copy_(
            0, points, sources
        )
        residual *= self._scale
        solution, direction = torch.zeros_like(residual), residual.clone()
        error = residual.square().sum(0)
        for _ in range(max(_LEAST_SOLVER_STEPS, round(2 / leak**0.5))):
            image = self._multiply(direction).neg_().add_(direction, alpha=1 + leak)
            step = error / ((direction * image).sum(0) + 1e-30)
            solution.addcmul_(direction, step)
            residual.addcmul_(image, step, value=-1)
            previous, error = error, residual.square().sum(0)
            direction = torch.addcmul(residual, direction, error / (previous + 1e-30))
        return solution * self._scale

    def slowest_modes(self, count: int) -> tuple[Tensor, Tensor]:
        """The normalised Laplacian's smallest eigenvalues and their vectors.

        By subspace iteration with a Chebyshev filter, which also copes with a graph in pieces.
        """
        size = len(self._scale)
        basis = torch.randn(size, min(size, 2 * count + 8), device=self._scale.device)
        edge = 0.8  # The filter damps the adjacency's eigenvalues from -1 up to this.
        for _ in range(_FILTER_ROUNDS):
            gain, shift = 2 / (edge + 1), (1 - edge) / (edge + 1)
            before, basis = basis, self._multiply(basis) * gain + shift * basis
            for _ in range(min(_FILTER_DEGREE, int(4 / (1 - edge) ** 0.5))):
                following = self._multiply(basis).mul_(2 * gain).add_(basis, alpha=2 * shift)
                before, basis = basis, following.sub_(before)
            basis = torch.linalg.qr(basis).Q.contiguous()
            values, turns = torch.linalg.eigh(basis.T @ self._multiply(basis))
            basis, edge = basis @ turns.flip(1), min(0.995, max(0.0, float(values[0])))
        return 1 - values.flip(0)[:count], basis[:, :count]

    def _multiply(self, values: Tensor) -> Tensor:
        # A weighted bag of rows is a sparse product, threaded, on any device.
        return functional.embedding_bag(
            self._columns, values, self._starts, mode="sum", per_sample_weights=self._weights
        )
