"""Contrastive divergence: lower the energy of the data, and raise that of what the model dreams.

The data is bars and stripes on a 3x3 grid, so small that the likelihood is exact.
"""

import itertools

import numpy as np

import layerwise as lw

every = np.array(list(itertools.product([0, 1], repeat=9)))
grids = every.reshape(-1, 3, 3)
is_data = (grids == grids[:, :1]).all((1, 2)) | (grids == grids[:, :, :1]).all((1, 2))
X = every[is_data].repeat(10, axis=0)

print(f"Guessing gives the {is_data.sum()} patterns {is_data.mean():.0%} of the probability")
for epochs in (10, 100, 1000):
    machine = lw.RBM(16, method="cd", k=3, epochs=epochs, learning_rate=0.1, random_state=0).fit(X)
    share = np.exp(machine.score_samples(every[is_data])).sum()
    gap = machine.free_energy(every[~is_data]).mean() - machine.free_energy(X).mean()
    print(f"After {epochs:,} epochs: {share:.0%}; other patterns lie {gap:.1f} higher in energy")
