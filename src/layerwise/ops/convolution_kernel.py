"""Dilated convolutions pooled over time, compiled. `MultiscaleModule.plain` is its reference."""

import numpy as np

from layerwise.ops.kernels import kernel


@kernel
def pool_responses(
    rows: np.ndarray,
    lengths: np.ndarray,
    weights: np.ndarray,
    biases: np.ndarray,
    dilation: int,
    sharpness: np.float32,
    pooled: np.ndarray,
) -> None:
    """For each row and kernel: its steps above zero, their excess, its crossings and its peak.

    `weights` is `(channels, 9, kernels)`. The inner loops run over the kernels, so they vectorise
    at any length, and no response is ever stored.
    """
    channels, count = rows.shape[1], len(biases)
    padded = np.zeros((channels, rows.shape[2] + 8 * dilation), np.float32)
    responses, previous = np.empty(count, np.float32), np.empty(count, np.float32)
    zero, one = np.float32(0), np.float32(1)
    for row in range(len(rows)):
        padded[:, 4 * dilation : 4 * dilation + rows.shape[2]] = rows[row]
        above, excess, crossings, peak = (
            pooled[row, 0],
            pooled[row, 1],
            pooled[row, 2],
            pooled[row, 3],
        )
        previous[:], peak[:] = 0, -1e30
        for step in range(lengths[row]):
            for k in range(count):
                responses[k] = biases[k]
            for channel in range(channels):
                w, x = weights[channel], padded[channel, step::dilation]
                a, b, c, d, e, f, g, h, i = x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7], x[8]
                for k in range(count):
                    responses[k] += (
                        w[0, k] * a + w[1, k] * b + w[2, k] * c + w[3, k] * d + w[4, k] * e
                        + w[5, k] * f + w[6, k] * g + w[7, k] * h + w[8, k] * i
                    )  # fmt: skip
            for k in range(count):
                positive = max(responses[k], zero)
                is_above = min(positive * sharpness, one)
                above[k] += is_above
                excess[k] += positive
                crossings[k] += abs(is_above - previous[k])
                previous[k] = is_above
                peak[k] = max(peak[k], responses[k])
