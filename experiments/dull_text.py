"""Do unlikelihood, cooperative discriminators or DP-GAN help on stories, with softmax or with floormax?

Every training has the same steps and batches. Discriminators guide the plain model, beside a plain beam search.

The rule, fixed before the runs: a gain that the plain model's own knob also gives is no gain. A method helps if the
plain curve's judge NLL, interpolated at the method's self-BLEU, lies above the method's 95% interval, and the method
repeats itself no more than the curve does there.
"""

import json
from typing import Any

import numpy as np
import yaml

from experiments.lab import Lab, Result

MARKER, HELD_OUT = "<|endoftext|>", 48
CURVES = {
    "softmax": ("--alpha 1", ["softmax", "softmax@0.85", "softmax@0.7", "softmax@0.4"]),
    "floormax": ("--distribution floormax", ["floormax:2e-5", "floormax:1e-3", "floormax:0.01", "floormax:0.1"]),
}
TRAININGS = {"plain": "", "unlikelihood": "--unlikelihood both", "dp-gan": "--dp-gan"}


def split_stories(lab: Lab) -> None:
    stories = (lab.data / "tinystories/tinystories_part.txt").read_text(encoding="utf-8").split(MARKER)
    lab.folder.mkdir(parents=True, exist_ok=True)
    (lab.folder / "train.txt").write_text(MARKER.join(stories[:-HELD_OUT]), encoding="utf-8")
    openings = [{"text": story.strip()} for story in stories[-HELD_OUT:] if story.strip()]
    (lab.folder / "held-out.json").write_text(json.dumps(openings), encoding="utf-8")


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


def verdicts(study: Result) -> None:
    for row in study["rows"]:
        name, method = row["system"].split()
        curve = sorted((r for r in study["rows"] if r["system"] == f"{name} plain"), key=lambda r: r["self_bleu"])
        places = [point["self_bleu"] for point in curve]
        nll, loops = (
            np.interp(row["self_bleu"], places, [p[key] for p in curve]) for key in ("judge_nll", "repetition")
        )
        helps = row["intervals"]["judge_nll"][1] < nll and row["repetition"] <= loops
        beyond = "" if places[0] <= row["self_bleu"] <= places[-1] else ", beyond its end"
        if method != "plain":
            print(f"{row['name']}: {'helps' if helps else 'no gain'}. The curve has {nll:.3f} and {loops:.3f}{beyond}.")


def run(lab: Lab) -> None:
    split_stories(lab)
    systems = {name: system for own in lab.each(systems_of, CURVES) for name, system in own.items()}
    sizes = {"prompts": 40, "prefix-words": 30, "max-new-tokens": 48, "batch-size": 40}
    plan = {"data": "held-out.json", **sizes, "judge": "openai-community/gpt2-medium", "systems": systems}
    (file := lab.folder / "study.yaml").write_text(yaml.safe_dump(plan, sort_keys=False), encoding="utf-8")
    verdicts(lab.measure("study", f"study {file} --out {lab.folder / 'study'}"))


if __name__ == "__main__":
    run(Lab.from_flags("dull-text", __doc__))
