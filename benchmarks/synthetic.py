"""An output layer whose supports overlap as a language model's do, made with no download."""

import torch
from torch import Tensor

from sparsetext import floormax

FLOOR = 2e-5
# Fitted to SmolLM2-135M on prose and chat. Its mean support is 769 and its median 514. A share of 0.36 of its
# vocabulary is in over 0.8% of the rows, which leaves 67 other entries in a row; 0.13 is in over 3.2%, leaving 257.
_ZIPF, _NOISE, _SHARPNESS = 1.78, 3.25, 0.23


def output_layer(tokens: int, width: int, classes: int) -> tuple[Tensor, Tensor, Tensor]:
    """Hidden states, weight and targets. The first column carries how common a token is, and the rest are noise."""
    hidden, weight = torch.randn(tokens, width), torch.randn(classes, width).mul_(_NOISE / width**0.5)
    frequency = -_ZIPF * (torch.randperm(classes) + 10).log()
    hidden[:, 0], weight[:, 0] = 1, frequency - frequency.mean()
    hidden *= (torch.randn(tokens, 1).clamp(-2.5, 2.5) * _SHARPNESS).exp()
    return hidden, weight, frequency.softmax(0).multinomial(tokens, replacement=True)


def overlap(hidden: Tensor, weight: Tensor) -> dict[str, float]:
    inside = floormax(hidden.float() @ weight.float().T, FLOOR) > 0
    support, share = inside.sum(1).float(), inside.sum(0) / len(inside)
    figures = {"mean support": support.mean(), "median": support.median(), "widest": support.max()}
    for least in (0.008, 0.032):
        figures[f"hot share at {least:.1%}"] = (share > least).float().mean()
        figures[f"cold entries at {least:.1%}"] = share[share <= least].sum()
    return {name: float(value) for name, value in figures.items()}
