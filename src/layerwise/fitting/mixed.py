"""Tables that have text beside other columns: a model of each part, and a vote."""

import dataclasses
from typing import cast

import numpy as np
import torch
from torch import nn

from layerwise.data import splits
from layerwise.data.ragged import RaggedSource
from layerwise.data.source import TensorSource
from layerwise.fitting.bag import fit_bag
from layerwise.fitting.blend import Judge
from layerwise.fitting.problem import Problem
from layerwise.fitting.voting import Fitted
from layerwise.geometry.probe import Probe
from layerwise.layers.part import Part

_TESTED_ROWS = 2000
_CONVINCING, _CONVINCING_SHARE = 3.0, 0.045  # Nats, and of the labels' entropy.


def columns_of(problem: Problem) -> Problem:
    module, spec = Part("columns").build(problem.spec)
    rows = problem.labeled.new_tensor(range(len(problem.source)))
    return dataclasses.replace(problem, source=TensorSource(problem.apply(module, rows)), spec=spec)


def words_of(problem: Problem) -> Problem:
    source, spec = cast(RaggedSource, problem.source), Part("words").build(problem.spec)[1]
    width = problem.spec.size - spec.size
    words = RaggedSource(source.steps, source.starts + width, source.lengths - width, None)
    return dataclasses.replace(problem, source=words, spec=spec, copies=_copies(problem))


def _copies(problem: Problem) -> np.ndarray:
    """Rows that share only a remark, or a blank, are no copies."""
    numbers = np.zeros(len(problem.source), int)
    numbers[problem.labeled.cpu()] = problem.kinship().copies
    return numbers


def reading_part(name: str, fitted: Fitted, problem: Problem) -> Fitted:
    """A model of one part, made to take whole rows."""
    network = nn.Sequential(Part(name).build(problem.spec)[0], *fitted.network)
    return dataclasses.replace(fitted, layers=[Part(name), *fitted.layers], network=network)


def text_helps(problem: Problem) -> bool:
    """Whether a linear model of the words clearly adds to a quick model of the other columns."""
    labels = problem.labels.cpu().numpy()
    split = splits.cross_validation(labels, problem.kinship(), 5, seed=0)
    tested = np.random.default_rng(0).permutation(len(labels)) < _TESTED_ROWS
    columns = columns_of(problem).keeping(tested)
    probe = Probe(columns.apply(nn.Identity()), columns.as_matrix(columns.labels))
    first = probe.out_of_fold(split.fold[tested])
    first *= columns.score_scale(first)
    judge = Judge(columns)
    second = fit_bag(words_of(problem), split).held_out[torch.from_numpy(tested)]
    gain = judge.calibrate(first)[1] - judge.mix(first, second).surprise
    at_stake = judge.surprise(0 * first) if problem.has_classes else 0.7 * tested.sum()
    return gain > _CONVINCING + _CONVINCING_SHARE * at_stake
