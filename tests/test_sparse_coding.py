import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.decomposition import sparse_encode
from sklearn.linear_model import Lasso

import layerwise as lw
from layerwise.data.source import Batch
from layerwise.sparse import dictionary
from layerwise.sparse.lasso import lasso


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@pytest.fixture(scope="module")
def planted():
    """Rows that each mix three of 24 atoms."""
    random = np.random.default_rng(0)
    atoms = unit(random.normal(size=(24, 16)))
    used = random.random((4000, 24)).argsort(1) < 3
    return atoms, (used * random.normal(size=used.shape)) @ atoms


@settings(deadline=None, derandomize=True, max_examples=200, database=None)
@given(
    seed=st.integers(0, 10**6),
    size=st.integers(1, 12),
    count=st.integers(1, 30),
    nearness=st.sampled_from([0, 1e-7, 1e-5, 1e-3, 1e-1]),
    alpha=st.sampled_from([1e-4, 0.01, 0.3, 5]),
    scale=st.sampled_from([1e-6, 1, 1e6]),
    positive=st.booleans(),
)
def test_codes_meet_the_optimality_conditions(seed, size, count, nearness, alpha, scale, positive):
    random = np.random.default_rng(seed)
    atoms = random.normal(size=(count, size))
    copies = atoms * random.choice([-1, 1], (count, 1)) + nearness * random.normal(size=atoms.shape)
    atoms, X = unit(np.vstack([atoms, copies[: count // 2]])), random.normal(size=(6, size))
    codes = lasso(torch.tensor(X * scale), torch.tensor(atoms), alpha * scale, positive)
    codes = codes.numpy().astype(float) / scale
    pull = (X - codes @ atoms) @ atoms.T
    tolerance = 2e-6 * (1 + np.abs(codes).sum(1).max())
    assert (pull if positive else np.abs(pull)).max() <= alpha + tolerance
    assert np.abs(pull - alpha * np.sign(codes))[codes != 0].max(initial=0) <= tolerance
    assert not positive or codes.min() >= 0


@pytest.mark.parametrize("positive", [False, True])
def test_codes_are_scikit_learns_for_the_input_as_given(planted, positive):
    X = 600 * planted[1][:300] + 50
    model = lw.SparseCoding(24, alpha=40, positive=positive, epochs=3, random_state=0).fit(X)
    atoms = model.components_.astype(float)
    np.testing.assert_allclose(np.linalg.norm(atoms, axis=1), 1, atol=1e-5)
    peer = Lasso(40 / X.shape[1], fit_intercept=False, positive=positive, tol=1e-12, max_iter=10**6)
    expected = peer.fit(atoms.T, X.T.astype(float)).coef_
    np.testing.assert_allclose(codes := model.transform(X), expected, atol=0.05)
    np.testing.assert_allclose(model.transform(sparse.csr_array(X)), codes, atol=0.01)
    np.testing.assert_allclose(model.inverse_transform(codes), codes @ atoms, atol=0.01)
    np.testing.assert_array_equal(model.transform(X[7:8]), codes[7:8])


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_a_planted_dictionary_is_recovered_at_any_scale(planted, scale):
    atoms, X = planted
    model = lw.SparseCoding(28, random_state=0).fit(X * scale)
    assert np.abs(atoms @ model.components_.T).max(1).min() > 0.98
    assert 0.1 < model.alpha_ / scale < 0.6


def test_a_stream_learns_the_dictionary_too(planted):
    atoms, X = planted
    model = lw.SparseCoding(24, random_state=0)
    for chunk in [X[:1], *np.array_split(X, 9) * 10]:
        model.partial_fit(chunk)
    assert np.abs(atoms @ model.components_.T).max(1).mean() > 0.97


def test_the_compiled_sweep_is_block_coordinate_descent():
    random = np.random.default_rng(0)
    codes, X = random.normal(size=(40, 6)), random.normal(size=(40, 5))
    atoms, A, B = unit(random.normal(size=(6, 5))), codes.T @ codes, codes.T @ X
    ours, products, gradient = (m.astype(np.float32) for m in (atoms, A, B - A @ atoms))
    dictionary._sweep(ours, products, gradient, 1.0)
    for k in range(6):
        atoms[k] = unit((B[k] - A[k] @ atoms + A[k, k] * atoms[k])[None])
    np.testing.assert_allclose(ours, atoms, atol=1e-5)
    np.testing.assert_allclose(gradient, B - A @ atoms, atol=1e-3)


def test_the_compiled_sums_are_matrix_products():
    random = np.random.default_rng(0)
    codes, X, atoms = (random.normal(size=s).astype("f") for s in ((40, 6), (40, 5), (6, 5)))
    codes[codes < 0.3] = 0
    residuals, products, gradient = X.copy(), np.zeros((6, 6), "f"), np.zeros((6, 5), "f")
    dictionary._accumulate(codes, residuals, atoms, products, gradient)
    np.testing.assert_allclose(residuals, X - codes @ atoms, atol=1e-5)
    np.testing.assert_allclose(products, codes.T @ codes, atol=1e-4)
    np.testing.assert_allclose(gradient, codes.T @ residuals, atol=1e-4)


def test_a_dead_atom_is_replaced():
    atoms = torch.eye(3)[[0, 2]]
    rule = dictionary.DictionaryRule(atoms, 0.1, False, lambda rows: rows)
    for _ in range(5):
        rule(Batch(torch.eye(3)[:2].repeat(10, 1)), None)
    torch.testing.assert_close(atoms.abs(), torch.eye(3)[:2], atol=0.01, rtol=0)


def test_many_shrinkage_steps_reach_the_exact_code(planted):
    model = lw.SparseCoding(24, steps=1500, random_state=0).fit(planted[1])
    rows = planted[1][:20]
    unrolled = model.network_(torch.tensor(rows).float()).detach()
    np.testing.assert_allclose(unrolled, model.transform(rows), atol=0.005)


def test_on_images_each_patch_is_coded(digits):
    X = digits[0][:200] / 16
    model = lw.SparseCoding(12, kernel_size=4, stride=2, padding="valid", pool=1, epochs=5).fit(X)
    patch = X[3, 2:6, 4:8].reshape(1, -1)
    atoms = model.components_.astype(float)
    expected = sparse_encode(patch - patch.mean(), atoms, alpha=model.alpha_)[0]
    found = model.transform(X).reshape(-1, 12, 3, 3)[3, :, 1, 2]
    np.testing.assert_allclose(found, np.abs(expected), atol=1e-4)


def test_fine_tuning_moves_the_atoms(digits):
    X, y = digits[0].reshape(-1, 64), digits[1]
    bottom = lw.SparseCoding(48, epochs=5, random_state=0).fit(X / 16)
    model = lw.Classifier([bottom], epochs=20, random_state=0).fit(X[:900] / 16, y[:900])
    assert model.score(X[900:] / 16, y[900:]) > 0.93
    assert np.abs(model.network_[0].atoms.detach().numpy() - bottom.components_).max() > 0.05
