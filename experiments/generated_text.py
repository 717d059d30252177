"""Is the text good? Studies of a chat model as it comes, and of models trained on three tasks.

The first is examples/chat-decoders.yaml.

Each task trains three models with one budget: cross-entropy, floormax and calibrated entmax. The native distributions
sample their own model, and every truncation samples the cross-entropy model.

The rule of all four is the study's own verdict at equal diversity. The samples shown are those of each task's first
prompt and first seed, at the middle value of each curve in SHOWN.
"""

import json
from typing import NamedTuple

from experiments.lab import Lab

LOSSES = {"cross-entropy": "--alpha 1", "floormax": "--distribution floormax", "entmax": "--alpha 1.2"}
FLOORS = ["floormax:1e-3", "floormax:0.01", "floormax:0.1"]
COOLING = 1, 0.7, 0.4  # times entmax's calibrated temperature
TRUNCATIONS = {
    "min-p": ["min-p:0.005", "min-p:0.1", "min-p:0.4"],
    "top-p": ["top-p:0.95", "top-p:0.8", "top-p:0.5"],
    "eta": ["eta:1e-3", "eta:0.03", "eta:0.3"],
    "top-n-sigma": ["top-n-sigma:1.5", "top-n-sigma:0.75"],
    "p-less": ["p-less@1.5", "p-less"],
    "top-h": ["top-h:0.8", "top-h:0.4"],
    "mirostat": ["mirostat:5", "mirostat:3"],
}
SHOWN = "floormax", "entmax", "min-p"


class Task(NamedTuple):
    model: str
    training: str
    study: dict[str, object]


def task_of(lab: Lab, name: str) -> Task:
    replies = {"prompts": 32, "seeds": 2, "max-new-tokens": 32}
    if name == "stories":
        train, held_out = lab.stories(held_out=80)
        study = {"data": held_out.name, "prompts": 64, "seeds": 2, "prefix-words": 30, "max-new-tokens": 40}
        return Task("distilbert/distilgpt2", f"--data {train} --max-steps 32", study)
    if name == "personachat":
        train, held_out = (f"personachat/{part}_self_original_no_cands.txt" for part in ("train_part", "valid"))
        model, steps = "distilbert/distilgpt2", 64
    else:
        train, held_out = (f"chat/sgd_{part}.messages.jsonl" for part in ("train", "valid"))
        model, steps = "HuggingFaceTB/SmolLM2-135M-Instruct", 40
    return Task(model, f"{lab.file(train)} --max-steps {steps}", {"data": lab.from_folder(held_out), **replies})


def run(lab: Lab, name: str) -> None:
    task = task_of(lab, name)
    dense, floormax, entmax = (
        lab.train(f"{name}-{loss}", f"{task.model} {task.training} --lr 2e-4 {flags}") for loss, flags in LOSSES.items()
    )
    temperature = json.loads((entmax / "config.json").read_text(encoding="utf-8"))["sparsetext"]["temperature"]
    systems = {
        "floormax": {"model": floormax.name, "decoder": FLOORS},
        "entmax": {"model": entmax.name, "decoder": [f"entmax:1.2@{temperature * part:.3g}" for part in COOLING]},
        **{family: {"model": dense.name, "decoder": curve} for family, curve in TRUNCATIONS.items()},
    }
    lab.study(name, {**task.study, "batch-size": 32, "baseline": "min-p:0.1", "systems": systems})
    samples = list(map(json.loads, (lab.folder / name / "samples.jsonl").read_text(encoding="utf-8").splitlines()))
    firsts = [sample for sample in samples if (sample["id"], sample["seed"]) == (samples[0]["id"], 0)]
    middles = [[sample for sample in firsts if sample["system"] == system][1] for system in SHOWN]
    lab.keep(f"{name}.samples", [{key: sample[key] for key in ("id", "decoder", "text")} for sample in middles])


def run_untrained(lab: Lab) -> None:
    lab.measure("chat-decoders", f"study examples/chat-decoders.yaml --out {lab.folder / 'chat-decoders'}")


TASKS = "stories", "personachat", "chat"

if __name__ == "__main__":
    chosen = Lab.from_flags("generated-text", __doc__, sizes=["small"])
    run_untrained(chosen)
    chosen.each(run, TASKS)
