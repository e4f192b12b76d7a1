"""The papers' formulas as float64 loops, sharing no code with gazejax."""

import numpy as np


def unit(z):
    z = np.asarray(z, np.float64)
    return z / np.linalg.norm(z, axis=-1, keepdims=True)


def log_sum_exp(values):
    return np.logaddexp.reduce(np.asarray(values, np.float64))


def info_nce(z1, z2, temperature):
    z, count = unit(np.concatenate([z1, z2])), 2 * len(z1)
    terms = []
    for i in range(count):
        others = [z[i] @ z[k] / temperature for k in range(count) if k != i]
        terms.append(log_sum_exp(others) - z[i] @ z[(i + len(z1)) % count] / temperature)
    return np.mean(terms)


def info_mse(prediction, target, c):
    prediction, target = np.float64(prediction), np.float64(target)
    terms = []
    for i, guess in enumerate(prediction):
        logits = [-np.sum((guess - truth) ** 2) / c for truth in target]
        terms.append(log_sum_exp(logits) - logits[i])
    return np.mean(terms)


def sinkhorn(scores, epsilon, iterations):
    codes = np.exp(np.float64(scores) / epsilon)
    batch, prototypes = codes.shape
    codes /= codes.sum()
    for _ in range(iterations):
        codes /= codes.sum(0, keepdims=True) * prototypes
        codes /= codes.sum(1, keepdims=True) * batch
    return codes * batch


def swav(first, second, temperature, epsilon, iterations):
    terms = []
    for scores, other in ((first, second), (second, first)):
        for row, code in zip(np.float64(scores), sinkhorn(other, epsilon, iterations), strict=True):
            terms.append(-code @ (row / temperature - log_sum_exp(row / temperature)))
    return np.mean(terms)


def barlow_twins(z1, z2, weight):
    a, b = ((z - z.mean(0)) / np.sqrt(z.var(0) + 1e-5) for z in map(np.float64, (z1, z2)))
    total = 0
    for i in range(a.shape[1]):
        for j in range(a.shape[1]):
            correlation = np.mean(a[:, i] * b[:, j])
            total += (1 - correlation) ** 2 if i == j else weight * correlation**2
    return total


def masked_patch_mse(prediction, patches, hidden):
    terms = []
    for image, patch in zip(*np.nonzero(hidden), strict=True):
        pixels = np.float64(patches[image, patch])
        target = (pixels - pixels.mean()) / np.sqrt(pixels.var(ddof=1) + 1e-6)
        terms.append(np.mean((prediction[image, patch] - target) ** 2))
    return np.mean(terms)


def gaze_l1(prediction, gaze):
    return np.abs(np.angle(np.exp(1j * (np.float64(prediction) - gaze)))).mean()
