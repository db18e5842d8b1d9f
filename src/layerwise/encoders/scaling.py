"""Bringing numeric columns to unit scale, invertibly."""

from dataclasses import dataclass

import numpy as np

from layerwise.encoders.base import ScalingRule
from layerwise.encoders.intensity import is_ink
from layerwise.records import saved

LINEAR_RANGE = 4.0  # Beyond this many standard deviations, values grow by their logarithm.
_SAMPLE_VALUES = 2**21


@saved
@dataclass(frozen=True)
class Scaling:
    center: np.ndarray
    scale: np.ndarray  # Zero for a constant column, which is then ignored.
    fill: np.ndarray  # What a blank becomes, after scaling.
    binary: np.ndarray  # Columns that stay as they are, in [0, 1].
    levels: np.ndarray  # Distinct values in each column, counted on a sample.
    low: np.ndarray
    high: np.ndarray
    decimals: np.ndarray  # That each column is written with; -1 if there seems to be no limit.
    compresses: bool  # Whether far values are drawn in.

    @property
    def _linear_range(self) -> float:
        return LINEAR_RANGE if self.compresses else np.inf

    @classmethod
    def learn(cls, values: np.ndarray, rule: ScalingRule) -> "Scaling":
        """Columns of 0 and 1 are kept as they are; so is whatever else the rule says."""
        low, high = np.fmin.reduce(values).astype(float), np.fmax.reduce(values).astype(float)
        step = min(values.size // _SAMPLE_VALUES, len(values) // 2000)
        sample = values[:: max(1, len(values) // 500 if rule == "none" else step)]
        blank = np.isnan(sample)
        sample = np.where(blank, np.nan_to_num(low), sample).astype(np.float64)
        known = (~blank).sum(0).clip(1)
        center, scale = _moments(sample, blank, known)
        ordered = np.sort(np.where(blank, np.inf, sample), axis=0)
        levels = 1 + (ordered[1:] > ordered[:-1]).sum(0)
        binary = (low >= 0) & (high <= 1)
        are_coins = rule == "probabilities" or (
            rule != "standard" and binary.all() and is_ink(sample)
        )
        if not (binary.all() and are_coins):
            binary &= ((sample == 0) | (sample == 1)).all(0) & (low < high)
            # One wild value must not flatten its column, so the extremes are clipped first.
            cut = known // 100
            limits = np.take_along_axis(ordered, np.stack([cut, known - 1 - cut]), axis=0)
            robust = _moments(sample.clip(*np.nan_to_num(limits, posinf=0)), blank, known)
            wild = (limits[0] < limits[1]) & (robust[1] < scale / 2)
            center, scale = np.where(wild, robust, (center, scale))
        span = np.nan_to_num(high - low)
        scale = np.where(span > 1e-12 * np.abs(center), np.where(scale > 0, scale, span), 0)
        kept = binary | (rule == "none")
        fill = np.where(kept, center, 0)
        center, scale = np.where(kept, 0, center), np.where(kept, 1, scale)
        low, high = np.nan_to_num(low), np.nan_to_num(high)
        decimals = _decimals(np.vstack([low, high, sample[:: max(1, len(sample) // 50)]]))
        return cls(center, scale, fill, binary, levels, low, high, decimals, rule != "none")

    @classmethod
    def of_sparse(
        cls, low: np.ndarray, high: np.ndarray, entries: np.ndarray, rule: ScalingRule
    ) -> "Scaling":
        """Zero stays zero: centring would turn rare entries into huge ones."""
        binary, zeros = (low >= 0) & (high <= 1), np.zeros(len(low))
        scale = np.where(binary | (rule == "none"), 1.0, np.maximum(-low, high))
        decimals = _decimals(entries[:: max(1, len(entries) // 1000), None]).repeat(len(low))
        return cls(
            zeros,
            scale,
            zeros,
            binary,
            2 * (binary & (decimals == 0)),
            low,
            high,
            decimals,
            rule != "none",
        )

    def apply(self, values: np.ndarray) -> np.ndarray:
        is_kept = self.binary.all() and 0 <= values.min(initial=0) <= values.max(initial=0) <= 1
        if is_kept or not (self.compresses or np.isnan(values.max(initial=0))):
            return values.astype(np.float32)
        scaled = np.empty(values.shape, np.float32)
        gain = np.divide(1, self.scale, out=np.zeros_like(self.scale), where=self.scale > 0)
        step = max(1, 2**18 // max(1, values.shape[1]))
        for start in range(0, len(values), step):
            part = (values[start : start + step] - self.center) * gain
            far = np.abs(part) > self._linear_range
            excess = np.abs(part[far]) - LINEAR_RANGE
            part[far] = np.sign(part[far]) * (LINEAR_RANGE + np.log1p(excess))
            scaled[start : start + step] = np.where(np.isnan(part), self.fill, part)
        return scaled

    def log_slope(self, scaled: np.ndarray) -> np.ndarray:
        excess = (np.abs(scaled) - self._linear_range).clip(0)
        return -np.log(np.where(self.scale > 0, self.scale, 1)) - excess

    def invert(self, scaled: np.ndarray) -> np.ndarray:
        excess = (np.abs(scaled.astype(np.float64)) - self._linear_range).clip(0, 100)
        return (scaled + np.sign(scaled) * (np.expm1(excess) - excess)) * self.scale + self.center

    def like_data(self, numbers: np.ndarray) -> np.ndarray:
        """Within each column's range, and with its decimals."""
        numbers, power = numbers.clip(self.low, self.high), 10.0**self.decimals
        return np.where(self.decimals < 0, numbers, np.rint(numbers * power) / power + 0.0)


def _decimals(sample: np.ndarray) -> np.ndarray:
    counts = np.full(sample.shape[1], -1)
    for count in range(6, -1, -1):
        counts[(sample.round(count) == sample).all(0)] = count
    return np.where(np.abs(sample).max(0, initial=0) < 2**53, counts, -1)


def _moments(
    sample: np.ndarray, blank: np.ndarray, known: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    mean = np.where(blank, 0, sample).sum(0) / known
    return mean, np.sqrt((np.where(blank, 0, sample - mean) ** 2).sum(0) / known)
