"""Signs that a fit will not mean what it seems to: shifted rows, or a leaked target."""

import numpy as np
import torch
from scipy.stats import rankdata
from sklearn.metrics import roc_auc_score

from layerwise.errors import listing, warn
from layerwise.features.probe import Probe
from layerwise.features.summaries import summary_features
from layerwise.learners.task import Task

_SAMPLE_ROWS = 300


def separability(task: Task) -> float:
    """The AUC of telling labelled from unlabelled rows; 0.5 unless it is clearly above that."""
    groups = [
        rows[torch.randperm(len(rows))[:_SAMPLE_ROWS]] for rows in (task.labeled, task.unlabeled)
    ]
    first, second = map(len, groups)
    # Windows of a few recordings are always easy to tell from those of others. Text of any
    # sort can teach word vectors.
    if min(first, second) < 4 or task.source.recordings is not None or task.spec.words:
        return 0.5
    values = task.apply(lambda part: summary_features(part, task.spec), torch.cat(groups))
    # Medians set the scale, so that a few wild rows cannot hide a shift.
    spread = (values - values.median(0).values).abs().mean(0)
    values = ((values - values.median(0).values) / (spread + 0.1 * spread.mean() + 1e-12)).asinh()
    is_second = (torch.arange(first + second, device=values.device) >= first).float()
    scores = Probe(values, is_second[:, None]).out_of_fold(np.arange(first + second) % 4)
    area = float(roc_auc_score(is_second.cpu(), scores[:, 0].cpu()))
    standard_error = ((first + second + 1) / (12 * first * second)) ** 0.5
    return area if area - 0.5 > 3.3 * standard_error else 0.5


def warn_of_leaks(task: Task) -> None:
    """Warn of any column that by itself gives the target away."""
    if task.spec.kind != "table" or len(task.labeled) < 20:
        return
    step = max(1, len(task.labeled) // 2000)
    values = task.source.take(task.labeled[::step]).values.cpu().numpy()
    labels = task.labels[::step].cpu().numpy()
    leaks, start = [], 0
    for block in task.spec.blocks:
        cells = values[:, start : start + block.size]
        start += block.size
        if task.target.is_categorical:
            few_levels = task.n_outputs <= block.levels <= min(2 * task.n_outputs, len(labels) // 5)
            if few_levels and _names_the_class(cells, labels):
                leaks.append(block.name)
        elif block.size == 1 and _orders_alike(cells[:, 0], labels):
            leaks.append(block.name)
    if leaks:
        warn(
            f"Column {listing(map(repr, leaks))} gives the target away. If it will not be known "
            "when predicting, drop it: the estimate is otherwise too good."
        )


def _names_the_class(cells: np.ndarray, labels: np.ndarray) -> bool:
    is_one_hot = cells.shape[1] > 1
    codes = cells.argmax(1) if is_one_hot else np.unique(cells[:, 0], return_inverse=True)[1]
    table = np.zeros((codes.max() + 1, labels.max() + 1))
    np.add.at(table, (codes, labels), 1)
    mistakes, mistakes_without = len(labels) - table.max(1).sum(), len(labels) - table.sum(0).max()
    return bool(mistakes < 0.02 * mistakes_without)


def _orders_alike(values: np.ndarray, labels: np.ndarray) -> bool:
    """Ranks also catch a copy in other units, or its logarithm."""
    if not min(np.ptp(values), np.ptp(labels)) > 0 or abs(np.corrcoef(values, labels)[0, 1]) < 0.5:
        return False
    return bool(abs(np.corrcoef(rankdata(values), rankdata(labels))[0, 1]) > 0.9995)
