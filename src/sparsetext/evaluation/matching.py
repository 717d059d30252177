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
# To a place on the scale, back from it, and the places beyond which nothing is tried.
_SCALES: dict[str, tuple[Callable[[float], float], Callable[[float], float], tuple[float, float]]] = {
    "share": (logit, expit, (-30, 15)),
    "positive": (math.log, math.exp, (-10, 10)),
    "linear": (float, float, (-math.inf, math.inf)),
}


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
    values = None if family.temperatures else family.values
    scale = values.scale if values else "positive"
    if scale == "support":
        return [Decoder(family, round(target))]
    to_place, from_place, bounds = _SCALES[scale]

    def position(decoder: Decoder) -> float:
        return float(to_place(decoder.value if values else decoder.temperature))

    def decoder_at(place: float) -> Decoder:
        setting = float(from_place(min(max(place, bounds[0]), bounds[1])))
        if not values:
            return at_temperature(family, nearest.value, setting, native)
        if family.is_own:
            setting = min(max(setting, min(family.sweep)), max(family.sweep))
        if values.whole:
            setting = round(setting)
        elif scale == "share" and setting >= 0.5:
            setting = round(1 - float(f"{1 - setting:.4g}"), 12)
        else:
            setting = float(f"{setting:.4g}")
        return at_temperature(family, setting, 1.0, native)

    others = [decoder for decoder in curve if miss(decoder) != miss(nearest)]
    if not others:  # every setting so far keeps the same number, so go past the furthest
        widens = family.temperatures or family.sweep[-1] > family.sweep[0]
        direction = math.copysign(1, -miss(nearest) if widens else miss(nearest))
        return [decoder_at(direction * (max(direction * position(decoder) for decoder in curve) + 1.5))]
    other = next((decoder for decoder in others if miss(decoder) * miss(nearest) < 0), others[0])
    step = (position(other) - position(nearest)) * miss(nearest) / (miss(nearest) - miss(other))
    step = step if scale == "linear" else max(-4, min(step, 4))
    return [decoder_at(position(nearest) + step * factor) for factor in (0.8, 1, 1.2)]
