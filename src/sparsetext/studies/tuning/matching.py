"""Bringing decoder families to one mean support."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from scipy.special import expit, logit

from sparsetext.common.terminal import logger
from sparsetext.decoding.decoders import Decoder
from sparsetext.ops.distribution import Distribution
from sparsetext.studies.tuning.sweeps import Sweep, at_temperature

_TOLERANCE = 0.01
_COMPARABLE = 0.1  # a family that misses by more is set apart
_PASSES = 5


class _Scale(NamedTuple):
    """One on which the log of the support is nearly straight."""

    to_place: Callable[[float], float]
    from_place: Callable[[float], float]
    lowest: float
    highest: float


_SCALES = {
    "share": _Scale(logit, expit, -30, 15),
    "positive": _Scale(math.log, math.exp, -10, 10),
    "linear": _Scale(float, float, -math.inf, math.inf),
}


def match_support(
    sweeps: dict[Sweep, list[Decoder]],
    target: float,
    native: Distribution | None,
    supports: Callable[[Sequence[Decoder]], list[float]],
) -> tuple[dict[Sweep, list[Decoder]], list[Sweep]]:
    """Each sweep's settings that have that mean support, or else its nearest; and the sweeps that have none.

    `sweeps` grows with what is tried.
    """
    misses: dict[Decoder, float] = {}

    def measure() -> None:
        decoders = list(dict.fromkeys(chain(*sweeps.values())))
        misses.update(zip(decoders, (math.log(support / target) for support in supports(decoders)), strict=True))

    def curves(sweep: Sweep) -> list[list[Decoder]]:
        """Each has its nearest setting first."""
        by_value = defaultdict(list)
        for decoder in sorted(sweeps[sweep], key=lambda decoder: abs(misses[decoder])):
            by_value[decoder.value if sweep.varies_temperature else None].append(decoder)
        return list(by_value.values())

    measure()
    for _ in range(_PASSES):
        for sweep in sweeps:
            unmet = [curve for curve in curves(sweep) if abs(misses[curve[0]]) > _TOLERANCE]
            guesses = [guess for curve in unmet for guess in _guesses(sweep, curve, misses, target, native)]
            sweeps[sweep] = list(dict.fromkeys([*sweeps[sweep], *guesses]))
        measure()

    matched, unmatched = {}, []
    for sweep, decoders in sweeps.items():
        nearest = [curve[0] for curve in curves(sweep)]
        matched[sweep] = [each for each in decoders if each in nearest and abs(misses[each]) <= _TOLERANCE]
        if not matched[sweep]:
            matched[sweep] = nearest[:1]
            logger.warning("%s comes no nearer than support %.1f.", sweep.name, target * math.exp(misses[nearest[0]]))
        if abs(misses[nearest[0]]) > _COMPARABLE:
            unmatched.append(sweep)
    return matched, unmatched


def _guesses(
    sweep: Sweep, curve: list[Decoder], misses: Mapping[Decoder, float], target: float, native: Distribution | None
) -> list[Decoder]:
    """Secant steps from the nearest setting."""
    nearest = curve[0]
    family = sweep.family
    temperature = sweep.temperature or (nearest.temperature if family.steps else 1.0)
    values = None if sweep.varies_temperature else family.values
    if sweep.temperature and not values:
        return []
    scale_name = values.scale if values else "positive"
    if scale_name == "support":
        return [Decoder(family, round(target), temperature)]
    scale = _SCALES[scale_name]

    def place_of(decoder: Decoder) -> float:
        return float(scale.to_place(decoder.value if values else decoder.temperature))

    def decoder_at(place: float) -> Decoder:
        value = float(scale.from_place(min(max(place, scale.lowest), scale.highest)))
        if not values:
            return at_temperature(family, nearest.value, value, native)
        if family.is_custom or family.temperatures:  # an alpha has bounds that its scale does not keep
            value = min(max(value, min(family.sweep)), max(family.sweep))
        if values.whole:
            value = round(value)
        elif scale_name == "share" and value >= 0.5:
            value = round(1 - float(f"{1 - value:.4g}"), 12)
        else:
            value = float(f"{value:.4g}")
        if family.steps and not values.allows(float(value)):  # such as a top-k of 0, or a threshold above 1
            return nearest
        return at_temperature(family, value, temperature, native)

    miss = misses[nearest]
    others = [decoder for decoder in curve if misses[decoder] != miss]
    if not others:  # every setting so far keeps the same number, so go past the furthest
        widens = sweep.varies_temperature or family.sweep[-1] > family.sweep[0]
        direction = math.copysign(1, -miss if widens else miss)
        furthest = max(direction * place_of(decoder) for decoder in curve)
        return [decoder_at(direction * (furthest + 1.5))]
    other = next((decoder for decoder in others if misses[decoder] * miss < 0), others[0])
    step = (place_of(other) - place_of(nearest)) * miss / (miss - misses[other])
    if scale_name != "linear":
        step = max(-4, min(step, 4))
    return [decoder_at(place_of(nearest) + step * factor) for factor in (0.8, 1, 1.2)]
