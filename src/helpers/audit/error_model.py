"""One error model for prevalences, their differences and their distances from a target.

A confusion matrix is drawn from those measured on several image styles, and inverted. Given that matrix, any weighted
sum of the true prevalences is a sample mean, and so nearly normal. Its distribution is a mixture of those normals.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from helpers.audit.confusion import get_inverse_matrices
from helpers.audit.statistics import ALPHA, compute_effective_size
from helpers.classifiers import Predictions
from helpers.errors import SampleStatus

# Agresti and Coull's pseudo-observations at each extreme, which keep coverage for small counts.
PSEUDO_COUNT = 2
BISECTION_STEPS = 22


class NormalMixture(NamedTuple):
    """Equally weighted normals. Both fields have shape (n_quantities, n_draws)."""

    means: np.ndarray
    variances: np.ndarray

    def negate(self) -> NormalMixture:
        return NormalMixture(-self.means, self.variances)

    def compute_cdf(self, values: np.ndarray) -> np.ndarray:
        return ndtr((values[:, None] - self.means) / np.sqrt(self.variances)).mean(1)

    def compute_quantile(self, probability: float) -> np.ndarray:
        """Return each quantity's quantile, clipped to [-1, 1]."""
        values = np.zeros(len(self.means))
        for step in 0.5 ** np.arange(1, BISECTION_STEPS + 1):
            values += np.where(self.compute_cdf(values) < probability, step, -step)
        return values.round(6)


class BoundedDistribution(NamedTuple):
    """The distributions of some quantities if the unscored faces make them smallest, and if they make them largest."""

    lower: NormalMixture
    upper: NormalMixture

    def subtract(self, other: BoundedDistribution) -> BoundedDistribution:
        """Return the distribution of the differences. The two groups' styles, and so their errors, are independent."""
        order = np.roll(np.arange(other.lower.means.shape[1]), 1)  # The draws are in random order.
        mixtures = (
            NormalMixture(first.means - second.means[:, order], first.variances + second.variances[:, order])
            for first, second in ((self.lower, other.upper), (self.upper, other.lower))
        )
        return BoundedDistribution(*mixtures)

    def compute_interval(self, estimates: np.ndarray, alpha: float = ALPHA) -> tuple[np.ndarray, np.ndarray]:
        """Return each quantity's interval, extended to hold its counted value in `estimates`."""
        low = self.lower.compute_quantile(alpha / 2)
        high = -self.upper.negate().compute_quantile(alpha / 2)
        return np.minimum(low, estimates), np.maximum(high, estimates)

    def compute_p_values(self, values: np.ndarray, is_outside: np.ndarray, test_count: int = 1) -> np.ndarray:
        """Return two-sided p-values, times `test_count`. They are below ALPHA exactly where `is_outside`."""
        tails = np.minimum(self.lower.compute_cdf(values), self.upper.negate().compute_cdf(-values))
        p_values = np.minimum(1, 2 * test_count * tails)
        return np.where(is_outside, np.minimum(p_values, np.nextafter(ALPHA, 0)), np.maximum(p_values, ALPHA))


@dataclass(frozen=True)
class PrevalenceEstimate:
    """Counted prevalences, and what is needed to bound the true ones.

    Attributes
    ----------
    prevalence : ndarray of shape (n_classes,)
        Among the scored faces.
    unscored_fraction : float
        The fraction of detected faces that were not scored, and so may be of any class.
    effective_size : float
        The equivalent number of independent faces.
    inverse_matrices : ndarray of shape (n_draws, n_classes, n_classes)
        Row i maps a prediction of class i to an unbiased estimate of the one-hot true class.
    """

    prevalence: np.ndarray
    unscored_fraction: float
    effective_size: float
    inverse_matrices: np.ndarray

    @functools.cached_property
    def distribution(self) -> BoundedDistribution:
        """The distribution of each class's prevalence."""
        return self.compute_distribution(np.eye(len(self.prevalence)))

    @property
    def low(self) -> np.ndarray:
        """The lower end of each class's 95% interval."""
        return self._interval[0]

    @property
    def high(self) -> np.ndarray:
        """The upper end of each class's 95% interval."""
        return self._interval[1]

    @functools.cached_property
    def _interval(self) -> np.ndarray:
        return np.clip(self.distribution.compute_interval(self.prevalence), 0, 1)

    def compute_p_values(self, target: np.ndarray) -> np.ndarray:
        """Return each class's two-sided p-value, which is below ALPHA exactly if `target` is outside the interval."""
        return self.distribution.compute_p_values(target, (target < self.low) | (target > self.high))

    def compute_set_bounds(
        self, class_masks: np.ndarray, low_tail: float, high_tail: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Bound the prevalence of each set of classes, with these one-sided error probabilities."""
        distribution = self.compute_distribution(class_masks)
        counted = class_masks @ self.prevalence
        low = np.minimum(distribution.lower.compute_quantile(low_tail), counted)
        high = np.maximum(-distribution.upper.negate().compute_quantile(high_tail), counted)
        return low.clip(0, 1), high.clip(0, 1)

    @property
    def error_rate(self) -> float:
        """The classifier's expected error rate at these prevalences."""
        return float(1 - np.linalg.inv(self.inverse_matrices).diagonal(axis1=1, axis2=2).mean(0) @ self.prevalence)

    def compute_distribution(self, class_masks: np.ndarray) -> BoundedDistribution:
        """Return the distribution of the total prevalence of each set of classes, given as (n_sets, n_classes)."""
        values = (self.inverse_matrices @ class_masks.T).transpose(2, 0, 1)  # (n_sets, n_draws, n_classes)
        counts = self.effective_size * np.append(self.prevalence * (1 - self.unscored_fraction), self.unscored_fraction)
        counts = np.append(counts, [PSEUDO_COUNT] * 2)
        mixtures = []
        for unscored_value, select_outer in ((0, np.minimum), (1, np.maximum)):
            constants = np.broadcast_to([unscored_value, 0, 1], (*values.shape[:2], 3))
            observations = np.concatenate([values, constants], axis=2)
            means = observations @ counts / counts.sum()
            variances = (observations**2 @ counts / counts.sum() - means**2) / counts.sum()
            # The pseudo-observations pull a mean towards one half, which must not narrow the outer end.
            observed_means = observations[..., :-2] @ counts[:-2] / counts[:-2].sum()
            mixtures.append(NormalMixture(select_outer(means, observed_means), variances))
        return BoundedDistribution(*mixtures)


def estimate_prevalence(
    predictions: Predictions, cluster_ids: np.ndarray | None = None, inverse_matrices: np.ndarray | None = None
) -> PrevalenceEstimate:
    """Count each scored face's most probable class.

    Parameters
    ----------
    predictions : Predictions
        With at least one scored row. Rows without a face are ignored, and other unscored rows may be of any class.
    cluster_ids : int ndarray of shape (n,), optional
        Equal for faces that are not independent. By default all are.
    inverse_matrices : ndarray of shape (n_draws, n_classes, n_classes), optional
        From `sample_inverse_matrices`. By default, `get_inverse_matrices(predictions)`.

    Returns
    -------
    PrevalenceEstimate
    """
    is_face = predictions.status != SampleStatus.NO_FACE
    counts = np.bincount(predictions.argmax_indices[predictions.scored_mask], minlength=len(predictions.classes))
    return PrevalenceEstimate(
        prevalence=counts / counts.sum(),
        unscored_fraction=float(1 - counts.sum() / is_face.sum()),
        effective_size=float(is_face.sum() if cluster_ids is None else compute_effective_size(cluster_ids[is_face])),
        inverse_matrices=get_inverse_matrices(predictions) if inverse_matrices is None else inverse_matrices,
    )
