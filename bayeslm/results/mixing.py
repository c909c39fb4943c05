"""ArviZ's ESS, R-hat and MCSE (Vehtari and others, 2021), for thousands of quantities at once.

ArviZ loops over quantities at 2 ms each, which is a minute for 30,000 group effects. Unlike it, this breaks ties
between draws instead of averaging their ranks.
"""

import numpy as np
from scipy import fft
from scipy.special import ndtri


def _normal_scores(halves: np.ndarray) -> np.ndarray:
    flat = halves.reshape(len(halves), -1)
    scores = np.empty(flat.shape, np.float32)
    table = ndtri((np.arange(1, flat.shape[1] + 1) - 3 / 8) / (flat.shape[1] + 1 / 4)).astype(np.float32)
    np.put_along_axis(scores, np.argsort(flat, axis=1), table, axis=1)
    return scores.reshape(halves.shape)


def _r_hat(series: np.ndarray) -> np.ndarray:
    length = series.shape[2]
    return np.sqrt(
        (length - 1) / length + series.mean(axis=2).var(axis=1, ddof=1) / series.var(axis=2, ddof=1).mean(axis=1)
    )


def _effective_size(series: np.ndarray) -> np.ndarray:
    """By Geyer's initial monotone sequence of paired autocorrelations."""
    _, chains, length = series.shape
    means = series.mean(axis=2, dtype=np.float32)
    padded = fft.next_fast_len(2 * length, real=True)
    spectrum = fft.rfft(series - means[:, :, None], padded).view(np.float32)
    power = np.einsum("qcf,qcf->qf", spectrum, spectrum)
    covariance = fft.irfft(power[:, ::2] + power[:, 1::2], padded)[:, : length - 2] / (chains * length)
    within = covariance[:, :1] * length / (length - 1)
    rho = 1 - (within - covariance) / (covariance[:, :1] + means.var(axis=1, ddof=1, keepdims=True))
    rho[:, 0] = 1
    odd = rho[:, 1::2]
    even = rho[:, ::2][:, : odd.shape[1]]
    pairs = np.minimum.accumulate(even + odd, axis=1)
    pairs[:, -1] = 0
    following = np.take_along_axis(even, (pairs > 0).sum(axis=1, keepdims=True), axis=1)[:, 0]
    time = 2 * np.maximum(pairs, 0).sum(axis=1) - 1 + np.maximum(following, 0)
    return chains * length / np.maximum(time, 1 / np.log10(chains * length))


def mixing(draws: np.ndarray) -> dict[str, np.ndarray]:
    """mcse, ess_bulk, ess_tail and r_hat of (quantities, chains, draws)."""
    half = draws.shape[2] // 2
    halves = np.concatenate([draws[:, :, :half], draws[:, :, -half:]], axis=1)
    ordered = np.sort(halves.reshape(len(halves), -1), axis=1)
    low, median, high = (ordered[:, int(share * (ordered.shape[1] - 1)), None, None] for share in (0.05, 0.5, 0.95))
    spread = ordered.std(axis=1, ddof=1)
    with np.errstate(all="ignore"):
        standard = ((halves - median) / spread[:, None, None]).astype(np.float32)
        scores = _normal_scores(standard)
        return {
            "mcse": spread / np.sqrt(_effective_size(standard)),
            "ess_bulk": _effective_size(scores).astype(float),
            "ess_tail": np.minimum(_effective_size(halves <= low), _effective_size(halves <= high)).astype(float),
            "r_hat": np.maximum(_r_hat(scores), _r_hat(_normal_scores(np.abs(standard)))).astype(float),
        }
