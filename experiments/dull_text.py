"""Do unlikelihood, cooperative discriminators or DP-GAN help on stories, with softmax or with floormax?

Every training has the same steps and batches. Discriminators guide the plain model, beside a plain beam search.

The rule, fixed before the runs: a gain that the plain model's own knob also gives is no gain. A method helps if the
95% interval of its quality lies above the plain model's curve, interpolated at the method's self-BLEU.
"""

from typing import Any

from experiments.lab import Lab

CURVES = {
    "softmax": ("--alpha 1", ["softmax", "softmax@0.85", "softmax@0.7", "softmax@0.4"]),
    "floormax": ("--distribution floormax", ["floormax:2e-5", "floormax:1e-3", "floormax:0.01", "floormax:0.1"]),
}
TRAININGS = {"plain": "", "unlikelihood": "--unlikelihood both", "dp-gan": "--dp-gan"}


def systems_of(lab: Lab, name: str) -> dict[str, Any]:
    (loss, curve), data, systems = CURVES[name], f"--data {lab.folder / 'train.txt'}", {}
    budget = f"--block-size 256 --max-steps {40 if lab.small else 400} --lr 2e-4 {loss}"
    for method, flags in TRAININGS.items():
        model = lab.train(f"{name}-{method}", f"distilbert/distilgpt2 {data} {budget} {flags}")
        systems[f"{name} {method}"] = {"model": model.name, "decoder": curve if method == "plain" else curve[::2]}
    plain, scorers = lab.folder / f"{name}-plain", lab.folder / f"{name}-discriminators"
    lab.measure(scorers.name, f"discriminators {plain} {data} --out {scorers}")
    searched = {"model": plain.name, "decoder": curve[0], "beams": 10}
    return systems | {f"{name} beams": searched, f"{name} discriminators": searched | {"discriminators": scorers.name}}


def run(lab: Lab) -> None:
    _, held_out = lab.stories(held_out=48)
    systems = {name: system for own in lab.each(systems_of, CURVES) for name, system in own.items()}
    sizes = {"prompts": 40, "prefix-words": 30, "max-new-tokens": 48, "batch-size": 40}
    lab.study("study", {"data": held_out.name, **sizes, "systems": systems})


if __name__ == "__main__":
    run(Lab.from_flags("dull-text", __doc__))
