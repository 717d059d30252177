"""How many standard errors an interval reaches to each side. `scipy.stats` would add a second to every command."""

from scipy.special import ndtri, stdtrit


def critical_t(risk: float, degrees: int) -> float:
    return -float(stdtrit(degrees, risk / 2))


def critical_z(risk: float) -> float:
    return -float(ndtri(risk / 2))
