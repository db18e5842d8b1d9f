"""Fitting a `Bag`: up to three linear models of a text's terms, mixed by cross-validation."""

import warnings
from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC
from torch import Tensor, nn

from layerwise.data.splits import Split
from layerwise.fitting.blend import Judge
from layerwise.fitting.problem import Problem
from layerwise.fitting.voting import Fitted
from layerwise.layers.bag import Bag, BagModule, Terms, is_first
from layerwise.layers.gist import GistModule
from layerwise.stacking.network import Output
from layerwise.training.inference import like_lengths

_MOST_TERMS, _MOST_WEIGHTS = 2**18, 2**24
_SMOOTHING = 0.2

# From some rows' TF-IDF vectors and their centred targets to the terms' weights, and a bias.
Learner = Callable[[sparse.csr_array, np.ndarray], tuple[np.ndarray, np.ndarray]]


def fit_bag(problem: Problem, split: Split, vectors: Tensor | None = None) -> Fitted:
    """Through word `vectors`, a label also speaks for the words that only unlabelled texts have."""
    module = _counted(problem)
    features = _matrix(module, problem)
    typical = float(np.linalg.norm(features.data)) / len(problem.labels) ** 0.5 or 1.0
    features, module.rarity = features / typical, module.rarity / typical
    learners: list[Learner] = [_margins, _naive_bayes] if problem.has_classes else [_ridge]
    if vectors is not None:
        learners.append(_through(vectors, module, problem))
    targets = problem.as_matrix(problem.labels).numpy(force=True)
    judge = Judge(problem)
    mixed: list[Tensor] = []
    for learner in learners:
        parts = _cross_validated(learner, features, targets, split.fold)
        own = [torch.tensor(p, dtype=torch.float32, device=problem.offset.device) for p in parts]
        scale = problem.score_scale(own[0])
        scale *= judge.calibrate(scale * own[0])[0]
        own = [scale * part for part in own]
        if mixed:
            mix = judge.mix(mixed[0], own[0])
            own = [mix.first * a + mix.second * b for a, b in zip(mixed, own, strict=True)]
        mixed = own
    held_out, module.weight, bias = mixed
    output = Output(problem.n_outputs, problem.n_outputs).to(bias.device)
    output.weight.data.copy_(torch.eye(problem.n_outputs))
    output.bias.data.copy_(bias + problem.offset)
    return Fitted(
        [Bag(problem.n_outputs, len(module.known))],
        nn.Sequential(module, output).eval(),
        split,
        held_out,
        f"{split.n_folds}-fold cross-validation of a linear model of the words",
    )


def _counted(problem: Problem) -> BagModule:
    """It knows every word, and the terms that the most labelled texts have."""
    terms = Terms(problem.spec).to(problem.offset.device)
    batches = (terms(problem.source.take(rows).values) for rows in _chunks(problem))
    found, texts = torch.cat([part[is_first(part)] for part in batches]).unique(return_counts=True)
    most = min(_MOST_TERMS, _MOST_WEIGHTS // problem.n_outputs)
    commonest = found[texts.argsort(descending=True, stable=True)[:most]]
    words = torch.arange(min(terms.base, most), device=found.device)
    known = torch.cat([words, commonest]).unique()
    module = BagModule(terms, len(known), problem.n_outputs).to(found.device)
    counts, is_kept = torch.zeros_like(known), torch.isin(found, known)
    counts[torch.searchsorted(known, found[is_kept])] = texts[is_kept]
    # A term of one text weighs as much as one of none, so that held-out rows are like new ones.
    module.known = known
    module.rarity = ((1 + len(problem.labeled)) / (1 + counts.clamp(min=1))).log() + 1
    module.rarity[0] = 0
    return module


def _chunks(problem: Problem) -> list[Tensor]:
    return [problem.labeled[part] for part in like_lengths(problem.source, problem.labeled, 8)]


def _matrix(module: BagModule, problem: Problem) -> sparse.csr_array:
    entries = []
    for rows in _chunks(problem):
        places, amounts = module.entries(problem.source.take(rows).values)
        positions = torch.searchsorted(problem.labeled, rows)[:, None].expand_as(places)
        entries.append([part[amounts > 0].cpu() for part in (amounts, positions, places)])
    amounts, positions, places = map(torch.cat, zip(*entries, strict=True))
    coordinates = positions.int().numpy(), places.int().numpy()
    return sparse.csr_array(
        (amounts.numpy(), coordinates), (len(problem.labeled), len(module.known))
    )


def _cross_validated(
    learner: Learner, features: sparse.csr_array, targets: np.ndarray, fold: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's scores from the other folds; and the weights and bias from all the rows."""
    scores = np.zeros(targets.shape)
    for held in (fold == number for number in np.unique(fold)):
        if not held.all():
            weights, bias = learner(features[~held], targets[~held])
            scores[held] = features[held] @ weights + bias
    return scores, *learner(features, targets)


def _margins(features: sparse.csr_array, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    weights = np.zeros((features.shape[1], targets.shape[1]))
    if len(classes := np.flatnonzero(targets.any(0))) > 1:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings("ignore", "The number of unique classes")
            model = LinearSVC(C=0.5, dual=True, tol=0.05, random_state=0)
            found = model.fit(features, targets.argmax(1)).coef_.T
        weights[:, classes] = np.hstack([-found, found]) if len(classes) == 2 else found
    return _centred(weights, features, targets)


def _naive_bayes(features: sparse.csr_array, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each class against its complement, which suits classes of different sizes (Rennie, 2003)."""
    amounts = features.T @ targets
    totals = amounts.sum(1, keepdims=True)
    others = (totals - amounts + _SMOOTHING) * (totals > 0)
    shares = np.log(np.where(totals > 0, others / (others.sum(0) + 1e-9), 1))
    return _centred(shares.mean(1, keepdims=True) - shares, features, targets)


def _centred(
    weights: np.ndarray, features: sparse.csr_array, targets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """With the bias at which a row that is as like one class as another scores zero."""
    present = targets[:, targets.any(0)]
    middle = (present / present.sum(0)).mean(1) @ features
    return weights, -middle @ weights


def _ridge(
    features: sparse.csr_array | np.ndarray, targets: np.ndarray, alpha: float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    model = Ridge(alpha).fit(features, targets - targets.mean(0))
    return np.atleast_2d(model.coef_).T, np.atleast_1d(model.intercept_)


def _through(vectors: Tensor, module: BagModule, problem: Problem) -> Learner:
    """Ridge regression on the weighted sum of a text's whitened word vectors."""
    is_word = module.known < len(vectors)
    gist = GistModule(vectors.shape[1])
    gist.whiten(vectors[1:])
    table = vectors.new_zeros(len(is_word), vectors.shape[1])
    table[is_word] = (vectors[module.known[is_word]] - gist.mean) @ gist.axes
    words = table.numpy(force=True)

    def learn(features: sparse.csr_array, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sums = features @ words
        weights, bias = _ridge(sums, targets, 1e-6 + sums.var(0).sum())
        return words @ weights, bias

    return learn
