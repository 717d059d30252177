"""The settings of each decoder family that a sweep tries."""

from collections.abc import Callable, Sequence
from typing import Any

from sparsetext.common.errors import InputError
from sparsetext.decoding.decoders import Decoder, check_scorable, decoder_of, listed, sparse_value
from sparsetext.decoding.families import FAMILIES, Family, Spec, family_name
from sparsetext.decoding.own import with_distinct_names
from sparsetext.ops.distribution import Distribution

FamilyLike = str | Family | Callable[..., Any]
SWEPT = {name: family for name, family in FAMILIES.items() if family.sweep or family.temperatures}


def check_families(given: Sequence[FamilyLike] | None) -> list[Family]:
    families = []
    for item in with_distinct_names(listed(given) or list(SWEPT)):
        family = FAMILIES.get(family_name(item)) if isinstance(item, str) else item
        if isinstance(family, Family):
            check_scorable(family)
        if not isinstance(family, Family) or not (family.sweep or family.temperatures):
            raise InputError(f"Cannot sweep {item!r}. Give a family of your own, or one of: {', '.join(SWEPT)}.")
        families.append(family)
    return list(dict.fromkeys(families))


def at_temperature(family: Family, value: float, temperature: float, native: Distribution | None) -> Decoder:
    return decoder_of(Spec(family, value, float(f"{temperature:.4g}")), native)


def sweep(family: Family, native: Distribution | None, curves: Sequence[float] | None = None) -> list[Decoder]:
    """`curves` replaces the values of a family that is swept by temperature."""
    if not family.temperatures:
        return [at_temperature(family, value, 1.0, native) for value in family.sweep]
    scale = native.temperature / native.usual_temperature if native else 1  # training may have flattened logits
    if kind := family.distribution:
        return [
            at_temperature(family, value, kind(value).usual_temperature * scale * factor, native)
            for value in sorted(set(curves or (sparse_value(family, native), *family.sweep)))
            for factor in family.temperatures
        ]
    scaled = (round(scale * temperature, 2) for temperature in family.temperatures if abs(scale - 1) > 0.15)
    return [Decoder(family, temperature=t) for t in sorted({*family.temperatures, *scaled} - {0})]


def report_sweep(native: Distribution | None, chosen: Sequence[Decoder]) -> list[Decoder]:
    """One curve for each family that has a value to vary, the user's own among them."""
    families = dict.fromkeys(family for family in (*SWEPT.values(), *(d.family for d in chosen)) if family.sweep)
    curves = {family: [sparse_value(family, native)] for family in families if family.home}
    return [decoder for family in families for decoder in sweep(family, native, curves.get(family))]
