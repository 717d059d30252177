"""The settings of each decoder family that a sweep tries."""

from collections.abc import Sequence

from sparsetext.common.errors import InputError
from sparsetext.decoding.decoders import Decoder, decoder_of, sparse_value
from sparsetext.decoding.families import FAMILIES, Family, family_name
from sparsetext.decoding.specs import Spec
from sparsetext.ops.distribution import Distribution

SWEPT = {name: family for name, family in FAMILIES.items() if family.sweep or family.temperatures}


def check_families(names: Sequence[str] | None) -> list[Family]:
    listed = [family_name(name) for name in names or SWEPT]
    if unknown := [name for name in listed if name not in SWEPT]:
        raise InputError(f"Cannot sweep {unknown[0]!r}. Choose among: {', '.join(SWEPT)}.")
    return [SWEPT[name] for name in dict.fromkeys(listed)]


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


def report_sweep(native: Distribution | None) -> list[Decoder]:
    """One curve for each family that has a support to vary."""
    families = [family for family in SWEPT.values() if family.values]
    curves = {family: [sparse_value(family, native)] for family in families if family.home}
    return [decoder for family in families for decoder in sweep(family, native, curves.get(family))]
