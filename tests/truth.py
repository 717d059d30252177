"""The definitions, computed slowly in float64 by methods the product does not use."""

import hashlib
import math
import re

import torch


def _remembered(solve):
    """Each back end is judged on the same logits, and a bisection takes longer than what it judges."""
    known = {}

    def solved(rows, value):
        key = hashlib.sha1(rows.contiguous().cpu().numpy()).digest(), rows.shape, rows.device, float(value)
        if key not in known:
            known[key] = solve(rows, value)
        return known[key].clone()

    return solved


def _powers(scores, threshold, alpha):
    inside = scores > threshold
    return torch.where(inside, scores - threshold, 1) ** (1 / (alpha - 1)) * inside


@_remembered
def _threshold(scores, alpha):
    low = torch.full_like(scores[..., :1], -1)
    high = torch.zeros_like(low)
    for _ in range(70):
        middle = (low + high) / 2
        heavy = _powers(scores, middle, alpha).sum(-1, keepdim=True) >= 1
        low, high = torch.where(heavy, middle, low), torch.where(heavy, high, middle)
    return low


def entmax(logits, alpha):
    """Bisection on the threshold. Differentiable, through one Newton step taken at the root."""
    logits = logits.double()
    if alpha == 1:
        return logits.softmax(-1)
    scores = (alpha - 1) * (logits - logits.detach().amax(-1, keepdim=True))
    with torch.no_grad():
        low = _threshold(scores.detach(), alpha)
        p = _powers(scores, low, alpha)
        slope = torch.where(p > 0, p ** (2 - alpha), 0).sum(-1, keepdim=True) / (alpha - 1)
    return _powers(scores, low + (_powers(scores, low, alpha).sum(-1, keepdim=True) - 1) / slope, alpha)


def loss(logits, target, alpha):
    """Per row; zero where the target is -100."""
    logits = logits.double()
    p = entmax(logits.detach(), alpha)
    entropy = torch.special.entr(p).sum(-1) if alpha == 1 else (1 - (p**alpha).sum(-1)) / (alpha * (alpha - 1))
    true = logits.gather(-1, target.clamp(min=0)[..., None])[..., 0]
    return ((p * logits.masked_fill(p == 0, 0)).sum(-1) - true + entropy) * (target != -100)


def assert_near(actual, expected, tolerance):
    """Largest absolute difference, in float64."""
    actual, expected = (torch.as_tensor(value, dtype=torch.float64, device="cpu") for value in (actual, expected))
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


@_remembered
def _floormax_level(gaps, floor):
    """Bisection on tau, the logit that would get probability 1, measured from the row's best."""
    low = torch.zeros_like(gaps[..., :1])
    high = low + math.log(gaps.shape[-1]) + (1 - math.log(floor) if floor else 1)
    for _ in range(70):
        middle = (low + high) / 2
        p = (gaps - middle).exp()
        heavy = (p * (p > floor)).sum(-1, keepdim=True) >= 1
        low, high = torch.where(heavy, middle, low), torch.where(heavy, high, middle)
    return high


def floormax(logits, floor):
    """Differentiable, by solving for tau again on the tokens that the bisection found."""
    logits = logits.double()
    gaps = logits.detach() - logits.detach().amax(-1, keepdim=True)
    found = (gaps - _floormax_level(gaps, floor)).exp()
    at_floor = ((found - floor).abs() <= 1e-13 * floor) & (found > 0)
    above, ties = (found > floor) & ~at_floor, at_floor.sum(-1, keepdim=True)
    tied = logits.where(at_floor, 0).sum(-1, keepdim=True) / ties.clamp(min=1) - math.log(floor or 1)
    tau = tied.where(ties > 0, logits.masked_fill(~above & (ties == 0), -math.inf).logsumexp(-1, keepdim=True))
    p = (logits - tau).exp() * above
    return p + at_floor * (1 - p.sum(-1, keepdim=True)) / ties.clamp(min=1)


def floormax_loss(logits, target, floor):
    """Per row; zero where the target is -100. As p·z less the regulariser, which the product does not use."""
    logits = logits.double()
    p = floormax(logits.detach(), floor)
    regulariser = torch.where(p > floor, torch.xlogy(p, p) - p + floor, torch.xlogy(p, floor)).sum(-1) + 1 - floor
    true = logits.gather(-1, target.clamp(min=0)[..., None])[..., 0]
    return ((p * logits.masked_fill(p == 0, 0)).sum(-1) - true - regulariser) * (target != -100)


def probabilities_of(spec):
    """The function of the logits for a spec such as "floormax:1e-3@1.5"."""
    name, value, temperature = _parts(spec)
    return lambda logits: {"entmax": entmax, "floormax": floormax}[name](logits.double() / temperature, value)


def loss_of(spec):
    """Likewise, of the logits and the target."""
    name, value, temperature = _parts(spec)
    function = {"entmax": loss, "floormax": floormax_loss}[name]
    return lambda logits, target: function(logits.double() / temperature, target, value)


def _parts(spec):
    name, value, temperature = re.fullmatch(r"(\w+):([^@]+)@?(.*)", spec).groups()
    return name, float(value), float(temperature or 1)
