"""Bringing decoder families to one mean support."""

import math
from collections import defaultdict
from collections.abc import Callable

from scipy.special import expit, logit

from sparsetext.common.results import DecoderRow
from sparsetext.common.terminal import logger
from sparsetext.decoding.decoders import Decoder
from sparsetext.evaluation.sweeps import at_temperature
from sparsetext.ops.distribution import Distribution

_TOLERANCE = 0.01
_PASSES = 5


def match_support(
    rows: dict[Decoder, DecoderRow],
    target: float,
    native: Distribution | None,
    measure: Callable[[list[Decoder]], None],
) -> list[Decoder]:
    """On each curve, the setting whose mean support is nearest the target. `measure` adds to the rows."""

    def miss(decoder: Decoder) -> float:
        return math.log(rows[decoder]["support_mean"] / target)

    def curves() -> list[list[Decoder]]:
        groups = defaultdict(list)
        for decoder in rows:
            groups[decoder.family, decoder.value if decoder.family.temperatures else None].append(decoder)
        return [sorted(group, key=lambda decoder: abs(miss(decoder))) for group in groups.values()]

    for _ in range(_PASSES):
        unmatched = [curve for curve in curves() if abs(miss(curve[0])) > _TOLERANCE]
        guesses = [guess for curve in unmatched for guess in _guesses(curve, miss, target, native)]
        if not (fresh := [guess for guess in dict.fromkeys(guesses) if guess not in rows]):
            break
        measure(fresh)
    nearest = [curve[0] for curve in curves()]
    matched = [decoder for decoder in nearest if abs(miss(decoder)) <= _TOLERANCE]
    for decoder in sorted(nearest, key=lambda decoder: abs(miss(decoder))):
        if all(other.family != decoder.family for other in matched):
            logger.warning("%s comes no nearer than support %.1f.", decoder.family.name, rows[decoder]["support_mean"])
            matched.append(decoder)
    return matched


def _guesses(
    curve: list[Decoder], miss: Callable[[Decoder], float], target: float, native: Distribution | None
) -> list[Decoder]:
    """Secant steps, on a scale where the log of the support is nearly straight."""
    nearest, family = curve[0], curve[0].family
    if family.values and family.values.kind == "count":
        return [Decoder(family, round(target))]

    def position(decoder: Decoder) -> float:
        return math.log(decoder.temperature) if family.temperatures else float(logit(decoder.value))

    def decoder_at(place: float) -> Decoder:
        if family.temperatures:
            return at_temperature(family, nearest.value, math.exp(min(max(place, -10), 10)), native)
        share = float(expit(min(max(place, -30), 15)))
        value = float(f"{share:.4g}") if share < 0.5 else round(1 - float(f"{1 - share:.4g}"), 12)
        return at_temperature(family, value, 1.0, native)

    others = [decoder for decoder in curve if miss(decoder) != miss(nearest)]
    if not others:  # every setting so far keeps the same number, so go past the furthest
        widens = family.temperatures or family.sweep[-1] > family.sweep[0]
        direction = math.copysign(1, -miss(nearest) if widens else miss(nearest))
        return [decoder_at(direction * (max(direction * position(decoder) for decoder in curve) + 1.5))]
    other = next((decoder for decoder in others if miss(decoder) * miss(nearest) < 0), others[0])
    step = (position(other) - position(nearest)) * miss(nearest) / (miss(nearest) - miss(other))
    return [decoder_at(position(nearest) + max(-4, min(step, 4)) * factor) for factor in (0.8, 1, 1.2)]
