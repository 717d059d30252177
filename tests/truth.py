"""The definitions, computed slowly in float64 by methods the product does not use."""

import torch


def entmax(logits, alpha):
    """Bisection on the threshold. Differentiable, through one Newton step taken at the root."""
    logits = logits.double()
    if alpha == 1:
        return logits.softmax(-1)
    scores = (alpha - 1) * (logits - logits.detach().amax(-1, keepdim=True))

    def at(threshold):
        inside = scores > threshold
        return torch.where(inside, scores - threshold, 1) ** (1 / (alpha - 1)) * inside

    with torch.no_grad():
        low = torch.full_like(scores[..., :1], -1)
        high = torch.zeros_like(low)
        for _ in range(70):
            middle = (low + high) / 2
            heavy = at(middle).sum(-1, keepdim=True) >= 1
            low, high = torch.where(heavy, middle, low), torch.where(heavy, high, middle)
        p = at(low)
        slope = torch.where(p > 0, p ** (2 - alpha), 0).sum(-1, keepdim=True) / (alpha - 1)
    return at(low + (at(low).sum(-1, keepdim=True) - 1) / slope)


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
