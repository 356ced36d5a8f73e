"""Rebalance audited faces: a subset and weights that meet a target mix, and the mix to expect of them."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy  # Loads scipy.optimize, which is slow, on first use.

from helpers.audit.confusion import combine_inverse_matrices, get_inverse_matrices
from helpers.audit.statistics import ALPHA, compute_binomial_interval
from helpers.classifiers import Predictions, combine_predictions

DRAWS_PER_MATRIX = 5
RAKING_STEPS = 200
# Counts are rounded quotas, so each is less than one face from its target.
MAX_QUOTA_ERROR = 0.99
MAX_SOLVER_NODES = 2000


class Candidates(NamedTuple):
    """The samples of one group.

    Attributes
    ----------
    samples : DataFrame
        With the columns `sample`, `image` and `group`.
    predictions : dict of str to Predictions
        For each attribute to balance.
    target : ndarray of shape (n_cells,)
        The share of each combination of the attributes' classes, in the order of `itertools.product`.
    """

    samples: pd.DataFrame
    predictions: dict[str, Predictions]
    target: np.ndarray


@dataclass(frozen=True)
class SelectionTables:
    """The tables of `select`, which docs/outputs.md describes.

    Attributes
    ----------
    selection, mix, shortfall : DataFrame
    """

    selection: pd.DataFrame
    mix: pd.DataFrame
    shortfall: pd.DataFrame


def compute_selection(groups: Mapping[str, Candidates], count: int | None, seed: int) -> SelectionTables:
    """Balance each group by its faces' most probable classes.

    Parameters
    ----------
    groups : mapping of str to Candidates
    count : int, optional
        The number of faces to select, divided evenly among the groups. By default, as many as the target allows.
    seed : int

    Returns
    -------
    SelectionTables
    """
    parts = []
    for index, (group, candidates) in enumerate(groups.items()):
        balancer = _GroupBalancer(candidates, seed)
        goal = int(balancer.available.sum()) if count is None else (count + len(groups) - 1 - index) // len(groups)
        is_selected = balancer.select_images(goal, is_exact=count is not None)
        weights = balancer.compute_weights()
        selection = candidates.samples.assign(
            selected=is_selected, weight=weights[balancer.cells], label=balancer.cell_names[balancer.cells]
        )
        mix = balancer.build_mix_table(is_selected, weights).assign(group=group)
        parts.append((selection, mix, balancer.build_shortfall_table(goal).assign(group=group)))
    selection, mix, shortfall = (pd.concat(tables, ignore_index=True) for tables in zip(*parts, strict=True))
    return SelectionTables(selection[["sample", "selected", "weight", "label", "image", "group"]], mix, shortfall)


class _GroupBalancer:
    """A cell is a combination of classes. An unscored face is in cell -1, the last of any array that is one longer."""

    def __init__(self, candidates: Candidates, seed: int):
        self.predictions = candidates.predictions
        self.target = candidates.target
        self.seed = seed
        self.rng = np.random.default_rng(seed)
        joint = combine_predictions(list(self.predictions.values()))
        self.cells = joint.argmax_indices
        self.cell_names = np.array([*joint.classes, ""], object)
        self.available = np.bincount(self.cells[self.cells >= 0], minlength=len(self.target))
        self.image_indices = pd.factorize(candidates.samples["image"])[0]

    @functools.cached_property
    def class_masks(self) -> pd.DataFrame:
        """Which cells (columns) belong to each class and each combination, indexed by attribute and label."""
        cell_classes = np.array(list(itertools.product(*(item.classes for item in self.predictions.values()))))
        masks = {
            (attribute, label): cell_classes[:, index] == label
            for index, (attribute, predictions) in enumerate(self.predictions.items())
            for label in predictions.classes
        }
        names = self.cell_names[:-1]
        masks |= {(" × ".join(self.predictions), name): names == name for name in names}
        return pd.DataFrame(masks).T.astype(int).rename_axis(["attribute", "label"])

    def select_images(self, goal: int, *, is_exact: bool) -> np.ndarray:
        """Return which rows are selected. An image is taken whole, so one with an unscored face is not."""
        image_counts = np.zeros((self.image_indices.max() + 1, len(self.target) + 1), int)
        np.add.at(image_counts, (self.image_indices, self.cells), 1)
        is_eligible = ~image_counts[:, np.append(self.target == 0, True)].any(1)
        is_selected = np.zeros(len(image_counts), bool)
        if is_eligible.any():
            images = self.rng.permutation(np.flatnonzero(is_eligible))
            patterns, pattern_indices = np.unique(image_counts[images, :-1], axis=0, return_inverse=True)
            quotas = self._solve_quotas(patterns, np.bincount(pattern_indices), goal, is_exact)
            ranks = pd.Series(pattern_indices).groupby(pattern_indices).cumcount().to_numpy()
            is_selected[images] = ranks < quotas[pattern_indices]
        return is_selected[self.image_indices]

    def compute_weights(self) -> np.ndarray:
        """Return each cell's weight, with mean 1 over the scored faces. If a cell is empty, rake to the marginals."""
        masses = np.where(self.available > 0, self.target, 0)
        for attribute in list(self.predictions) * RAKING_STEPS:
            masks = self.marginal_masks[attribute]
            masses = masses * (_divide_or_zero(masks @ self.target, masks @ masses) @ masks)
        weights = _divide_or_zero(masses * self.available.sum(), self.available * masses.sum())
        return np.append(weights, 0)

    @functools.cached_property
    def marginal_masks(self) -> dict[str, np.ndarray]:
        """The rows of `class_masks` for each attribute."""
        return {name: self.class_masks.xs(name).to_numpy() for name in self.predictions}

    def build_mix_table(self, is_selected: np.ndarray, weights: np.ndarray) -> pd.DataFrame:
        """Return each class's share by the labels and its expected true share, in the subset and under the weights."""
        masks = self.class_masks.to_numpy()
        selected_counts = np.bincount(self.cells[is_selected], minlength=len(self.target))
        posteriors = self._sample_posteriors()
        tables = []
        for kind, counts, cell_weights in (("subset", selected_counts, 1), ("weights", self.available, weights[:-1])):
            masses = counts * cell_weights
            table = self.class_masks[[]].assign(kind=kind, target=masks @ self.target, faces=masks @ counts)
            if masses.any():
                true_masses = (self.rng.multinomial(counts, posteriors) * np.reshape(cell_weights, (-1, 1))).sum(1)
                true_shares = true_masses @ masks.T / masses.sum()
                low, high = np.quantile(true_shares, [ALPHA / 2, 1 - ALPHA / 2], axis=0)
                table = table.assign(labelled=masks @ masses / masses.sum(), expected=true_shares.mean(0).round(6))
                # Half a face corrects for continuity, so that a class without labels has an interval of some width.
                margin = 0.5 / counts.sum()
                table["low"] = (np.minimum(low, table["expected"]) - margin).clip(0, 1)
                table["high"] = (np.maximum(high, table["expected"]) + margin).clip(0, 1)
            tables.append(table.reindex(columns=["kind", "target", "faces", "labelled", "expected", "low", "high"]))
        return pd.concat(tables).reset_index()

    def build_shortfall_table(self, goal: int) -> pd.DataFrame:
        """Return the faces that each cell lacks for `goal` in all, and how many more images would hold them."""
        image_count = self.image_indices.max() + 1
        needed = np.ceil((self.target * goal).round(6)).astype(int)
        missing = (needed - self.available).clip(0)
        # A class that was never drawn has only an upper bound on its rate, and so a lower bound on the images.
        rates = np.where(self.available, self.available / image_count, compute_binomial_interval(0, image_count)[1])
        columns = {"label": self.cell_names[:-1], "goal": goal, "available": self.available, "needed": needed}
        return pd.DataFrame(columns).assign(missing=missing, images_to_generate=np.ceil(missing / rates).astype(int))

    def _solve_quotas(self, patterns: np.ndarray, supplies: np.ndarray, goal: int, is_exact: bool) -> np.ndarray:
        """Choose how many images to take of each pattern of cell counts, for the most faces within the quotas."""
        is_needed = self.target > 0
        capacity = math.floor(((supplies @ patterns)[is_needed] / self.target[is_needed]).min() + 1e-6)
        sizes = patterns.sum(1)
        # A requested count slightly above the capacity can be met by rounding the scarce cells' quotas down.
        is_goal_feasible = is_exact and capacity and (np.floor(self.target * goal + 1e-6) <= supplies @ patterns).all()
        excess = self.class_masks.to_numpy() @ (patterns - np.outer(sizes, self.target)).T
        identity = np.eye(len(excess))
        # The further variables bound each class's absolute error, whose sum breaks ties between equal sizes.
        result = scipy.optimize.milp(
            np.append(-sizes, np.full(len(excess), 1 / len(excess))),
            integrality=np.append(np.ones(len(sizes)), np.zeros(len(excess))),
            bounds=(0, np.append(supplies, np.full(len(excess), MAX_QUOTA_ERROR))),
            constraints=[
                (np.block([[excess, -identity], [-excess, -identity]]), -np.inf, 0),
                (np.append(sizes, np.zeros(len(excess))), 0, goal if is_goal_feasible else min(goal, capacity)),
            ],
            options={"node_limit": MAX_SOLVER_NODES, "mip_rel_gap": 0},
        )
        return np.zeros(len(sizes), int) if result.x is None else result.x[: len(sizes)].round().astype(int)

    def _sample_posteriors(self) -> np.ndarray:
        """Draw the probability of each true cell given each predicted one, as (n_draws, n_predicted, n_true)."""
        marginals: Sequence[np.ndarray] = [
            get_inverse_matrices(predictions, self.seed + index)
            for index, predictions in enumerate(self.predictions.values())
        ]
        inverse_matrices = combine_inverse_matrices(marginals)
        matrices = np.linalg.inv(inverse_matrices).clip(0)
        predicted_shares = self.rng.dirichlet(self.available + 0.5, (DRAWS_PER_MATRIX, len(matrices)))
        true_shares = np.vecmat(predicted_shares, inverse_matrices).clip(1e-6)
        joint = (true_shares[..., None] * matrices).mT.reshape(-1, *matrices.shape[1:])
        return joint / joint.sum(2, keepdims=True)


def _divide_or_zero(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    return np.divide(numerators, denominators, out=np.zeros(len(numerators)), where=denominators > 0)
