"""Bringing decoder families to one mean support."""

import math
from collections import defaultdict
from collections.abc import Callable
from itertools import chain

from scipy.special import expit, logit

from sparsetext.common.results import DecoderRow
from sparsetext.common.terminal import logger
from sparsetext.decoding.decoders import Decoder
from sparsetext.studies.tuning.sweeps import Sweep, at_temperature
from sparsetext.ops.distribution import Distribution

_TOLERANCE = 0.01
_COMPARABLE = 0.1  # a family that misses by more is set apart
_PASSES = 5
# To a place on the scale, back from it, and the places beyond which nothing is tried.
_SCALES: dict[str, tuple[Callable[[float], float], Callable[[float], float], tuple[float, float]]] = {
    "share": (logit, expit, (-30, 15)),
    "positive": (math.log, math.exp, (-10, 10)),
    "linear": (float, float, (-math.inf, math.inf)),
}


def match_support(
    settings: dict[Sweep, list[Decoder]],
    rows: dict[Decoder, DecoderRow],
    target: float,
    native: Distribution | None,
    measure: Callable[[list[Decoder]], None],
) -> tuple[dict[Sweep, list[Decoder]], list[Sweep]]:
    """Each sweep's settings that have that mean support, or else its nearest; and the sweeps that have none.

    `measure` adds to the rows, and `settings` grows with what is tried.
    """

    def miss(decoder: Decoder) -> float:
        return math.log(rows[decoder]["support_mean"] / target)

    def curves(sweep: Sweep) -> list[list[Decoder]]:
        groups = defaultdict(list)
        for decoder in sorted(settings[sweep], key=lambda decoder: abs(miss(decoder))):
            groups[decoder.value if sweep.varies_temperature else None].append(decoder)
        return list(groups.values())

    for _ in range(_PASSES):
        guesses = {
            sweep: [
                guess
                for curve in curves(sweep)
                if abs(miss(curve[0])) > _TOLERANCE
                for guess in _guesses(sweep, curve, miss, target, native)
            ]
            for sweep in settings
        }
        for sweep, own in guesses.items():
            settings[sweep] = list(dict.fromkeys([*settings[sweep], *own]))
        if not (fresh := [guess for guess in dict.fromkeys(chain(*guesses.values())) if guess not in rows]):
            break
        measure(fresh)
    found, unmatched = {}, []
    for sweep in settings:
        nearest = [curve[0] for curve in curves(sweep)]
        found[sweep] = [d for d in settings[sweep] if d in nearest and abs(miss(d)) <= _TOLERANCE] or nearest[:1]
        if abs(miss(nearest[0])) > _TOLERANCE:
            logger.warning("%s comes no nearer than support %.1f.", sweep.name, rows[nearest[0]]["support_mean"])
        if abs(miss(nearest[0])) > _COMPARABLE:
            unmatched.append(sweep)
    return found, unmatched


def _guesses(
    sweep: Sweep, curve: list[Decoder], miss: Callable[[Decoder], float], target: float, native: Distribution | None
) -> list[Decoder]:
    """Secant steps, on a scale where the log of the support is nearly straight."""
    nearest, family, temperature = curve[0], sweep.family, sweep.temperature or 1.0
    values = None if sweep.varies_temperature else family.values
    if sweep.temperature and not values:
        return []
    scale = values.scale if values else "positive"
    if scale == "support":
        return [Decoder(family, round(target), temperature)]
    to_place, from_place, bounds = _SCALES[scale]

    def position(decoder: Decoder) -> float:
        return float(to_place(decoder.value if values else decoder.temperature))

    def decoder_at(place: float) -> Decoder:
        setting = float(from_place(min(max(place, bounds[0]), bounds[1])))
        if not values:
            return at_temperature(family, nearest.value, setting, native)
        if family.is_custom or family.temperatures:  # an alpha has bounds that its scale does not keep
            setting = min(max(setting, min(family.sweep)), max(family.sweep))
        if values.whole:
            setting = round(setting)
        elif scale == "share" and setting >= 0.5:
            setting = round(1 - float(f"{1 - setting:.4g}"), 12)
        else:
            setting = float(f"{setting:.4g}")
        return at_temperature(family, setting, temperature, native)

    others = [decoder for decoder in curve if miss(decoder) != miss(nearest)]
    if not others:  # every setting so far keeps the same number, so go past the furthest
        widens = sweep.varies_temperature or family.sweep[-1] > family.sweep[0]
        direction = math.copysign(1, -miss(nearest) if widens else miss(nearest))
        return [decoder_at(direction * (max(direction * position(decoder) for decoder in curve) + 1.5))]
    other = next((decoder for decoder in others if miss(decoder) * miss(nearest) < 0), others[0])
    step = (position(other) - position(nearest)) * miss(nearest) / (miss(nearest) - miss(other))
    step = step if scale == "linear" else max(-4, min(step, 4))
    return [decoder_at(position(nearest) + step * factor) for factor in (0.8, 1, 1.2)]
