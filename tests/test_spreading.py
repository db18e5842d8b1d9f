import numpy as np
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge
from sklearn.neighbors import NearestNeighbors
from tasks import task_of

import layerwise as lw
from layerwise.features import graph
from layerwise.features.probe import Probe
from layerwise.learners.propagation import by_majority, propagate
from layerwise.targets.classification import ClassificationTarget
from layerwise.training import neighbours as search


@pytest.fixture
def points():
    return torch.tensor(np.random.default_rng(0).normal(size=(300, 5)), dtype=torch.float32)


def test_neighbours_are_exact_across_blocks(points, monkeypatch):
    monkeypatch.setattr(search, "_BLOCK_VALUES", 1)
    distances, positions = search.nearest(points, 7)
    expected_distances, expected = NearestNeighbors(n_neighbors=7).fit(points).kneighbors()
    np.testing.assert_array_equal(positions, expected)
    np.testing.assert_allclose(distances.sqrt(), expected_distances, atol=1e-4)


def test_spreading_solves_the_poisson_equation(points):
    distances, neighbours = search.nearest(points, graph.NEIGHBOURS)
    weights = torch.zeros(300, 300).scatter(
        1, neighbours, torch.exp(-4 * distances / distances[:, -1:])
    )
    weights = weights + weights.T
    sources = torch.zeros(300, 2)
    sources[:2] = torch.tensor([[1.0, -1], [-1, 1]])
    expected = torch.linalg.solve((1 + 0.008) * weights.sum(1).diag() - weights, sources)
    torch.testing.assert_close(
        graph.Graph.of(points).spread(torch.arange(2), sources[:2], 0.008),
        expected,
        atol=1e-3,
        rtol=0,
    )


def test_the_probe_is_kernel_ridge_on_the_other_folds(points):
    targets, fold = points[:, :2].sin(), np.arange(300) % 3
    probe, known = Probe(points, targets), fold != 1
    peer = KernelRidge(alpha=0.1, kernel="rbf", gamma=1 / probe.width.item())
    peer.fit(points[known], targets[known] - targets[known].mean(0))
    np.testing.assert_allclose(
        probe.out_of_fold(fold)[~known], peer.predict(points[~known]), atol=1e-3
    )


def test_self_training_takes_the_same_share_of_each_class():
    margins = torch.tensor([9.0, 8, 7, 6, 5, 4, -0.2, -0.1])
    target = ClassificationTarget(np.arange(2), np.ones(2), None)
    chosen, labels = target.pseudo_labels(torch.stack([margins, torch.zeros(8)], dim=1), 0.5)
    assert (chosen.tolist(), labels.tolist()) == ([0, 1, 2, 6], [0, 0, 0, 1])


def shapes(names, count=240):
    """Noisy 20x20 images, each with one shape somewhere near its middle."""
    random = np.random.default_rng(0)
    arrow = np.tril(np.ones((9, 9)))
    ring = np.pad(np.zeros((5, 5)), 2, constant_values=1)
    cross = np.maximum(*np.meshgrid(*[abs(np.arange(9) - 4) < 2] * 2))
    drawn = {
        "left": arrow,
        "right": arrow[:, ::-1],
        "ring": ring,
        "cross": cross,
        "block": np.ones((9, 9)),
    }
    images, labels = random.normal(0, 0.1, (count, 20, 20)), np.resize(names, count)
    for image, label in zip(images, labels, strict=True):
        top, left = random.integers(3, 9, 2)
        image[top : top + 9, left : left + 9] += drawn[label]
    return images, labels


def augmentations(X, y):
    return lw.Classifier(epochs=1, random_state=0).fit(X, y).members_.augmentations.item()


def test_symmetric_classes_are_mirrored():
    assert "mirror" in augmentations(*shapes(["ring", "cross"]))


@pytest.mark.parametrize("names", [["left", "right"], ["ring", "cross", "block", "left", "right"]])
def test_arrows_are_never_mirrored(names):
    found = augmentations(*shapes(names))
    assert "shift" in found
    assert "mirror" not in found


def test_digits_are_never_reflected(digits):
    found = augmentations(digits[0][:100], digits[1][:100])
    assert not any(name in found for name in ("mirror", "flip", "transpose"))


def test_images_are_not_moved_when_their_position_is_the_class():
    images = np.random.default_rng(0).normal(0, 0.05, (200, 32, 32))
    labels = np.arange(200) % 2
    images[np.arange(200), :, 15 + labels] += 1
    assert "shift" not in augmentations(images, labels)


def test_labels_that_show_nothing_allow_nothing():
    assert augmentations(np.random.default_rng(0).random((100, 12, 12)), np.arange(100) % 2) == ""


def test_a_cluster_outvotes_an_odd_label():
    random, y = np.random.default_rng(0), np.arange(600) % 2
    X = random.normal(size=(600, 8)) + 6 * y[:, None] * np.eye(8)[0]
    task = task_of(X, np.where(np.arange(600) == 0, 1, y)).keeping(np.arange(600) < 4)
    links, rows = graph.Graph.of(torch.tensor(X).float()), torch.arange(600)
    spread = propagate(links, rows, task, [task.training()], 0.05)[0]
    voted = by_majority(links, rows, task, spread)
    assert (spread.argmax(1).numpy() != y).sum() >= 8
    assert (voted.argmax(1).numpy() != y).sum() < 4
