"""Secure aggregation and differential privacy as the manual gives them, in NumPy."""

import functools
import hashlib
import math
import struct

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF


def quantise(change, samples, clip=8.0, levels=2**22):
    most = levels * samples
    return np.clip(np.rint(change * (most / clip)), -most, most).astype("i8")


def published(base, changes, samples, clip=8.0, levels=2**22):
    total = sum(quantise(one, n, clip, levels) for one, n in zip(changes, samples, strict=True))
    return base + total * (clip / levels) / sum(samples)


def digest(*fields):
    return hashlib.sha256(b"".join(struct.pack("<Q", len(one)) + one for one in fields)).digest()


def roster_digest(keys):
    fields = []
    for name, note in sorted(keys.items()):
        fields += name.encode(), note.share_key, note.mask_key, note.seed_hash
        fields.append(struct.pack("<Q", note.min_clients))
    return digest(b"muster roster 1", *fields)


def own_mask(roster, place, seed, size):
    key = HKDF(hashes.SHA256(), 32, roster, b"mask" + bytes([place, place])).derive(seed)
    return Cipher(algorithms.AES(key[:16]), modes.CTR(key[16:])).encryptor().update(bytes(size))


@functools.cache
def powers_of_three():
    powers = [1]
    while len(powers) < 255:
        tripled = powers[-1] ^ powers[-1] << 1
        powers.append(tripled ^ 0x11B if tripled > 255 else tripled)
    return powers


def combine(shares):
    """Rebuilds a secret from a dict of shares by their holders' places, using Lagrange's formula
    with logarithms."""
    power, log = powers_of_three(), powers_of_three().index
    secret = bytearray(32)
    for place, share in shares.items():
        others = [other + 1 for other in shares if other != place]
        weight = sum(log(x) - log(x ^ place + 1) for x in others)
        for i, byte in enumerate(share):
            secret[i] ^= power[(log(byte) + weight) % 255] if byte else 0
    return bytes(secret)


def delta_of(epsilon, sensitivity, deviation, times=1):
    """Computes delta by the definition: the distribution of the privacy loss on a grid, convolved
    with itself."""
    outputs = np.linspace(-12, 12, 40001) * deviation + sensitivity
    chances = np.exp(-(((outputs - sensitivity) / deviation) ** 2) / 2)
    losses = (outputs**2 - (outputs - sensitivity) ** 2) / (2 * deviation**2)
    size = times * (len(losses) - 1) + 1
    chances = np.fft.irfft(np.fft.rfft(chances / chances.sum(), 1 << 19) ** times)[:size]
    losses = np.linspace(times * losses[0], times * losses[-1], size)
    return float(chances @ -np.expm1(np.minimum(epsilon - losses, 0)))


def distance_from_normal(values):
    """Returns the Kolmogorov-Smirnov distance, times the root of the count. For normal values it
    exceeds 3.5 only once in 10^10."""
    expected = np.array([math.erfc(-value / math.sqrt(2)) / 2 for value in np.sort(values)])
    return np.abs(expected - np.arange(len(values)) / len(values)).max() * math.sqrt(len(values))
