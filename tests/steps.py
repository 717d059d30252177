"""Steps as defined, in float64. Each takes a row of logits, the prompt, what was written, and its settings."""

import math

import numpy as np
import torch
import transformers
from scipy.special import entr, softmax

from tests import tiny, truth

TOKENIZER = tiny.tokenizer()


def repetition(z, prompt, written, penalty):
    return np.where(np.isin(range(len(z)), prompt + written), np.where(z > 0, z / penalty, z * penalty), z)


def no_repeat(z, prompt, written, n):
    tokens, n = prompt + written, int(n)
    grams = {tuple(tokens[at : at + n]) for at in range(len(tokens))}
    ending = tokens[len(tokens) - n + 1 :]
    banned = np.where([(*ending, token) in grams for token in range(len(z))], -np.inf, z)
    return banned if np.isfinite(banned).any() else z


def dry(z, prompt, written, multiplier, base=1.75, allowed_length=2, last_n=10**6, breakers='\n:"*'):
    tokens, longest = (prompt + written)[-int(last_n) :], np.zeros(len(z))
    breaks = [any(each in TOKENIZER.decode([token]) for each in breakers) for token in tokens]
    for at, token in enumerate(tokens):
        length = 0
        while length < at and tokens[at - 1 - length] == tokens[-1 - length] and not breaks[-1 - length]:
            length += 1
        longest[token] = 0 if breaks[at] else max(longest[token], length)
    return z - np.where(longest >= allowed_length, multiplier * base ** (longest - allowed_length), 0)


def xtc(z, prompt, written, threshold, probability=1):
    above = sorted(np.flatnonzero(softmax(z) >= threshold), key=lambda token: z[token])
    return np.where(np.isin(range(len(z)), above[1:]), -np.inf, z)


def dynamic_temperature(z, prompt, written, spread, exponent=1, temperature=1):
    share = entr(softmax(z)).sum() / math.log(max(np.isfinite(z).sum(), 2))
    low, high = max(temperature - spread, 0), temperature + spread
    return z / max(low + (high - low) * share**exponent, 1e-6)


def near_the_aim(z, aim):
    distance = abs(softmax(z) - np.clip(aim, 0, 1)) / 0.3
    return np.where(np.isfinite(z), 5 - 10 * distance**2 / (1 + distance), -np.inf)


def warped(warper):
    return lambda z, prompt, written, value: warper(value)(None, torch.tensor(z)[None])[0].numpy()


DEFINITIONS = {
    "temperature": lambda z, prompt, written, value: z / value,
    "repetition": repetition,
    "presence": lambda z, prompt, written, value: z - value * np.isin(range(len(z)), written),
    "frequency": lambda z, prompt, written, value: z - value * np.bincount(written, minlength=len(z)),
    "no-repeat": no_repeat,
    "dry": dry,
    "xtc": xtc,
    "dynamic-temperature": dynamic_temperature,
    "adaptive-p": lambda z, prompt, written, target: near_the_aim(z, target),  # at a sample's first token
    "top-k": warped(lambda k: transformers.TopKLogitsWarper(int(k))),
    "top-p": warped(transformers.TopPLogitsWarper),
    "min-p": warped(transformers.MinPLogitsWarper),
    "typical": warped(transformers.TypicalLogitsWarper),
    "eta": warped(transformers.EtaLogitsWarper),
    "top-n-sigma": lambda z, _, __, n: np.where(z >= z.max() - n * z[np.isfinite(z)].std(ddof=1), z, -np.inf),
    "floormax": lambda z, prompt, written, floor: truth.floormax(torch.tensor(z), floor).log().numpy(),
    "greedy": lambda z, prompt, written: np.where(z == z.max(), z, -np.inf),
}


def defined(spec, z, prompt, written):
    steps, _, temperature = spec.partition("@")
    z = np.asarray(z, np.float64) / float(temperature or 1)
    for step in steps.split("+"):
        name, *fields = step.split(":")
        pairs = (field.replace("-", "_").split("=") for field in fields[1:])
        options = {key: value if key == "breakers" else float(value) for key, value in pairs}
        z = DEFINITIONS[name](z, prompt, written, *map(float, fields[:1]), **options)
    return softmax(z)
