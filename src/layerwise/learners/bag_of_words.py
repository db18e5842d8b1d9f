"""Linear models of a text's TF-IDF vector. They share one `Bag`, and each is a member."""

import dataclasses
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC
from torch import Tensor

from layerwise.features.dataset import View
from layerwise.layers.bag import Bag, BagModule, Terms, is_first
from layerwise.layers.mean_embedding import MeanEmbeddingModule
from layerwise.learners.base import Ensemble, Learner, Member
from layerwise.learners.task import Task
from layerwise.training.inference import like_lengths
from layerwise.training.run import Run

_MOST_TERMS, _MOST_WEIGHTS = 2**18, 2**24
_SMOOTHING = 0.2

# From some rows' TF-IDF vectors and their targets to the terms' weights, and a bias.
Solver = Callable[[sparse.csr_array, np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True, kw_only=True)
class BagOfWords(Learner):
    vectors: View = ()  # Through them, a label also speaks for words that no labelled text has.

    def cost(self, task: Task) -> float:
        return 0.02 + 3e-8 * task.n_training * task.spec.size * (len(task.folds) + 1) * (
            task.n_outputs + 5
        )

    def fit(self, task: Task, so_far: Ensemble | None, run: Run) -> list[Member]:
        solvers: dict[str, Solver] = {"ridge regression": _ridge}
        if task.target.is_categorical:
            solvers = {"a linear SVM": _margins, "naive Bayes": _naive_bayes}
        outputs = task.n_outputs * (len(solvers) + bool(self.vectors))
        module = _counted(task, outputs)
        features = _matrix(module, task)
        typical = float(np.linalg.norm(features.data)) / len(task.labels) ** 0.5 or 1.0
        features, module.rarity = features / typical, module.rarity / typical
        if self.vectors:
            vectors = task.dataset.module(self.vectors, run, 0.8)[0].get_parameter("weight")
            solvers["word vectors"] = _through(vectors.detach(), module)
        targets = task.target.as_matrix(task.labels).numpy(force=True)
        head, members = [(Bag(outputs, len(module.known)), module)], []
        picks = torch.eye(outputs, device=run.device).split(task.n_outputs, 1)
        for (name, solve), pick in zip(solvers.items(), picks, strict=True):

            def fitted(rows: Tensor, solve: Solver = solve) -> tuple[np.ndarray, np.ndarray]:
                return solve(features[rows.cpu().numpy()], targets[rows.cpu().numpy()])

            parts = []
            for train, held in task.folds:
                weights, bias = fitted(train)
                parts.append(
                    (held, task.offset.new_tensor(features[held.cpu().numpy()] @ weights + bias))
                )
            weight, start = map(task.offset.new_tensor, fitted(task.training()))
            module.weight += weight @ pick.T
            is_helped = name == "word vectors" and bool(len(task.unlabeled))
            own = dataclasses.replace(
                self, name=f"{self.name} with {name}", uses_unlabeled=is_helped
            )
            members.append(own.member(task, run, head, task.held_out(parts), pick, start, False))
        return members


def _counted(task: Task, outputs: int) -> BagModule:
    """It knows every word, and the terms that the most labelled texts have."""
    terms = Terms(task.spec).to(task.offset.device)
    batches = (terms(task.source.take(rows).values) for rows in _chunks(task))
    found, texts = torch.cat([part[is_first(part)] for part in batches]).unique(return_counts=True)
    most = min(_MOST_TERMS, _MOST_WEIGHTS // outputs)
    commonest = found[texts.argsort(descending=True, stable=True)[:most]]
    words = torch.arange(min(terms.base, most), device=found.device)
    known = torch.cat([words, commonest]).unique()
    module = BagModule(terms, len(known), outputs).to(found.device)
    counts, is_kept = torch.zeros_like(known), torch.isin(found, known)
    counts[torch.searchsorted(known, found[is_kept])] = texts[is_kept]
    # A term of one text weighs as much as one of none, so that held-out rows are like new ones.
    module.known = known
    module.rarity = ((1 + len(task.labeled)) / (1 + counts.clamp(min=1))).log() + 1
    module.rarity[0] = 0
    return module


def _chunks(task: Task) -> list[Tensor]:
    return [task.labeled[part] for part in like_lengths(task.source, task.labeled, 8)]


def _matrix(module: BagModule, task: Task) -> sparse.csr_array:
    entries = []
    for rows in _chunks(task):
        places, amounts = module.entries(task.source.take(rows).values)
        positions = torch.searchsorted(task.labeled, rows)[:, None].expand_as(places)
        entries.append([part[amounts > 0].cpu() for part in (amounts, positions, places)])
    amounts, positions, places = map(torch.cat, zip(*entries, strict=True))
    coordinates = positions.int().numpy(), places.int().numpy()
    return sparse.csr_array((amounts.numpy(), coordinates), (len(task.labeled), len(module.known)))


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


def _through(vectors: Tensor, module: BagModule) -> Solver:
    """Ridge regression on the weighted sum of a text's whitened word vectors."""
    is_word = module.known < len(vectors)
    embedding = MeanEmbeddingModule(vectors.shape[1])
    embedding.whiten(vectors[1:])
    table = vectors.new_zeros(len(is_word), vectors.shape[1])
    table[is_word] = (vectors[module.known[is_word]] - embedding.mean) @ embedding.axes
    words = table.numpy(force=True)

    def learn(features: sparse.csr_array, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sums = features @ words
        weights, bias = _ridge(sums, targets, 1e-6 + sums.var(0).sum())
        return words @ weights, bias

    return learn
