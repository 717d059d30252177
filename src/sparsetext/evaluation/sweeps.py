"""The settings of each decoder family that a sweep tries."""

from collections.abc import Sequence

from sparsetext.common.errors import InputError
from sparsetext.decoding.decoders import Decoder, Native, resolve, sparse_alpha, usual_temperature

VALUES: dict[str, tuple[float, ...]] = {
    "top-k": (2, 5, 10, 20, 50, 200, 1000, 5000),
    "top-p": (0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.995),
    "min-p": (0.3, 0.1, 0.05, 0.02, 5e-3, 1e-3, 1e-4, 1e-5),
    "typical": (0.2, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.995),
    "epsilon": (0.03, 0.01, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5, 1e-6),
    "eta": (0.1, 0.02, 4e-3, 1e-3, 3e-4, 1e-4, 1e-5, 1e-6),
}
FAMILIES = ("entmax", "softmax", *VALUES)
_SOFTMAX_TEMPERATURES = (0.5, 0.7, 0.8, 0.9, 0.95, 1.0, 1.05, 1.1, 1.25)
_ALPHAS = (1.1, 1.2, 1.3, 1.5, 2.0)
_AROUND_CALIBRATED = (0.4, 0.55, 0.7, 0.8, 0.9, 1, 1.1, 1.25)


def check_families(names: Sequence[str] | None) -> list[str]:
    families = [name.strip().lower().replace("_", "-") for name in names or FAMILIES]
    if unknown := [family for family in families if family not in FAMILIES]:
        raise InputError(f"Cannot sweep {unknown[0]!r}. Choose among: {', '.join(FAMILIES)}.")
    return list(dict.fromkeys(families))


def entmax_decoder(alpha: float, temperature: float, native: Native | None) -> Decoder:
    return resolve(f"entmax:{alpha}@{temperature:.4g}", native)


def sweep(families: Sequence[str], native: Native | None, alphas: Sequence[float] | None = None) -> list[Decoder]:
    scale = native.temperature / usual_temperature(native.alpha) if native else 1  # training may have flattened logits
    decoders = []
    for family in families:
        if family == "softmax":
            scaled = (round(scale * temperature, 2) for temperature in _SOFTMAX_TEMPERATURES if abs(scale - 1) > 0.15)
            decoders += [Decoder(family, temperature=t) for t in sorted({*_SOFTMAX_TEMPERATURES, *scaled} - {0})]
        elif family == "entmax":
            decoders += [
                entmax_decoder(alpha, usual_temperature(alpha) * scale * factor, native)
                for alpha in sorted(set(alphas or (sparse_alpha(native), *_ALPHAS)))
                for factor in _AROUND_CALIBRATED
            ]
        else:
            decoders += [Decoder(family, value) for value in VALUES[family]]
    return decoders
