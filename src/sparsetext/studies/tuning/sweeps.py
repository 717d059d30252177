"""The settings of each decoder family that a sweep tries."""

from collections.abc import Sequence
from typing import NamedTuple

from sparsetext.common.errors import InputError
from sparsetext.decoding.custom import with_distinct_names
from sparsetext.decoding.decoders import Decoder, as_list, check_scorable, decoder_of, sparse_value
from sparsetext.decoding.families import FAMILIES, DecoderLike, Family, Spec
from sparsetext.decoding.specs import format_number, format_steps, parse_family
from sparsetext.decoding.steps import STEPS
from sparsetext.ops.distribution import Distribution

_SETTINGS = 8  # as many as each built-in family has values
SWEPT = {name: family for name, family in FAMILIES.items() if family.sweep or family.temperatures}


class Sweep(NamedTuple):
    family: Family
    temperature: float | None = None  # held at this, so that only the family's value varies

    @property
    def name(self) -> str:
        return format_steps(Spec(self.family).steps) + (
            f"@{format_number(self.temperature)}" if self.temperature else ""
        )

    @property
    def varies_temperature(self) -> bool:
        return bool(self.family.temperatures) and not self.temperature

    def decoders(self, native: Distribution | None, alphas: Sequence[float] = ()) -> list[Decoder]:
        family = self.family
        if not self.temperature:
            return sweep(family, native, alphas)
        takes_alphas = alphas and family.is_native and family.temperatures
        values: Sequence[float | None] = alphas if takes_alphas else family.sweep or [None]
        return [decoder_of(Spec(family, value, self.temperature), native) for value in values]


def equal_settings(
    sweeps: Sequence[Sweep], native: Distribution | None, alphas: Sequence[float]
) -> dict[Sweep, list[Decoder]]:
    """More settings would win by luck. So beside rivals, no built-in family gets more than they do, unless asked."""
    if len(sweeps) == 1:
        return {sweeps[0]: sweeps[0].decoders(native, alphas)}
    settings = {}
    for each in sweeps:
        if not each.varies_temperature:
            settings[each] = each.decoders(native, alphas)
        elif each.family.is_native:
            settings[each] = each.decoders(native, alphas or [sparse_value(each.family, native)])
        else:
            settings[each] = _thinned(each.decoders(native))
    return settings


def _thinned(by_temperature: list[Decoder]) -> list[Decoder]:
    """The ends and temperature 1 stay. Of the others, those with the nearest neighbours go."""
    kept = list(by_temperature)
    while len(kept) > _SETTINGS:
        inner = (at for at in range(1, len(kept) - 1) if kept[at].temperature != 1)
        del kept[min(inner, key=lambda at: kept[at + 1].temperature / kept[at - 1].temperature)]
    return kept


def check_families(given: Sequence[DecoderLike | Family] | None) -> list[Sweep]:
    """A name may end in a temperature, as in min-p@2, and may be a chain, as in repetition:1.1+top-p."""
    sweeps = []
    for item in with_distinct_names(as_list(given) or list(SWEPT)):
        family, value, temperature = item if isinstance(item, Spec) else (item, None, None)
        if isinstance(item, str):
            family, value, temperature = parse_family(item)
        if isinstance(family, Family):
            check_scorable(family)
        if not isinstance(family, Family) or not (family.sweep or family.temperatures) or value is not None:
            raise InputError(
                f"Cannot sweep {item!r}. Give a family of your own, or one of these, with no value and perhaps with "
                f"a temperature as in min-p@2: {', '.join([*SWEPT, *STEPS])}. In a chain, leave one step's value out."
            )
        sweeps.append(Sweep(family, temperature))
    return list(dict.fromkeys(sweeps))


def at_temperature(family: Family, value: float, temperature: float, native: Distribution | None) -> Decoder:
    return decoder_of(Spec(family, value, float(f"{temperature:.4g}")), native)


def sweep(family: Family, native: Distribution | None, curves: Sequence[float] | None = None) -> list[Decoder]:
    """`curves` replaces the values of a family that is swept by temperature."""
    if not family.temperatures:
        temperature = None if family.steps else 1.0  # a chain may hold the checkpoint's distribution
        return [decoder_of(Spec(family, value, temperature), native) for value in family.sweep]
    scale = native.temperature / native.usual_temperature if native else 1  # training may have flattened logits
    if kind := family.distribution:
        return [
            at_temperature(family, value, kind(value).usual_temperature * scale * factor, native)
            for value in sorted(set(curves or (sparse_value(family, native), *family.sweep)))
            for factor in family.temperatures
        ]
    scaled = (round(scale * temperature, 2) for temperature in family.temperatures if abs(scale - 1) > 0.15)
    return [decoder_of(Spec(family, None, t), native) for t in sorted({*family.temperatures, *scaled} - {0})]


def report_sweep(native: Distribution | None, chosen: Sequence[Decoder]) -> list[Decoder]:
    """One curve for each family that has a value to vary, the user's own among them."""
    families = dict.fromkeys(family for family in (*SWEPT.values(), *(d.family for d in chosen)) if family.sweep)
    curves = {family: [sparse_value(family, native)] for family in families if family.is_native}
    return [decoder for family in families for decoder in sweep(family, native, curves.get(family))]
