"""What a release offers and stores. Run it once with that release's source:

    PYTHONPATH=RELEASE/src python -m tests.released.snapshot COMMIT

It writes COMMIT.json, the public surface, and COMMIT.zip, files as that release wrote them. Neither is edited later.
"""

import contextlib
import inspect
import io
import json
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import torch
import transformers
import typer

import sparsetext
from sparsetext import compat
from sparsetext.cli import app
from tests import tiny

HERE = Path(__file__).parent
BUDGET = {"block_size": 96, "max_steps": 6, "lr": 3e-3, "batch_size": 2}
RUNS = {
    "model": ("text.txt", {**BUDGET, "learn_temperature": True, "unlikelihood": "both", "eval_data": "valid.txt"}),
    "adapter": ("chats.jsonl", {**BUDGET, "lora_rank": 2, "alpha": 1.3}),
    "floormax": ("text.txt", {**BUDGET, "distribution": "floormax:2e-3", "unlikelihood": "token", "dp_gan": True}),
}
_TRUNCATIONS = "top-k:5 top-p:0.9@0.8 min-p:0.05 typical:0.9 epsilon:3e-3 eta:3e-3 softmax greedy"
_DECODERS = " ".join(f"--decoder {spec}" for spec in ("entmax", "entmax:1.5@1", *_TRUNCATIONS.split()))
COMMANDS = {
    "evaluate": f"evaluate model --data valid.txt {_DECODERS} --block-size 32 --per-block",
    "continuations": "evaluate model --data valid.txt --continuations 2 --prefix-tokens 5 --max-new-tokens 8",
    "replies": "evaluate adapter --data chats.jsonl --continuations 2 --max-new-tokens 8",
    "tune": "tune model --data valid.txt --family entmax --family softmax --family top-p --alpha 1.2",
    "matched": "tune model --data valid.txt --family entmax --family eta --family top-k --alpha 1.5 --match-support 40",
    "compare": "compare model adapter --data valid.txt --passages 2",
    "self-play": "self-play adapter --data chats.jsonl --conversations 2 --max-new-tokens 4 --decoder top-k:3",
    "generate": "generate model --prompt The --prompt A --samples 2 --seed 1 --max-new-tokens 12",
    "chat-generate": "generate adapter --prompt Hello --chat --decoder top-p:0.9 --seed 2 --max-new-tokens 12",
    "floormax-evaluate": "evaluate floormax --data valid.txt --decoder floormax --decoder p-less --decoder top-h:0.4",
    "floormax-generate": "generate floormax --prompt The --prompt A --samples 2 --seed 3 --max-new-tokens 12",
    "mirostat-generate": "generate floormax --prompt The --decoder mirostat:3 --seed 4 --max-new-tokens 12",
    "beams-generate": "generate floormax --prompt The --beams 3 --max-new-tokens 12",
}


def _arguments(function):
    parameters = inspect.signature(function).parameters.values()
    return [[p.name, p.kind.name, "required" if p.default is p.empty else repr(p.default)] for p in parameters]


def _flag(parameter):
    return {
        "switch": bool(getattr(parameter, "is_flag", False)),
        "several": bool(parameter.multiple or parameter.nargs != 1),
        "required": parameter.required,
        "default": str(parameter.default),
    }


def surface():
    from sparsetext.integrations.harness import SparsetextLM

    names = {f"{m.__name__}.{name}": getattr(m, name) for m in (sparsetext, compat) for name in m.__all__}
    errors = {name: value for name, value in names.items() if inspect.isclass(value) and issubclass(value, Exception)}
    callables = {name: value for name, value in names.items() if name not in errors} | {"harness": SparsetextLM}
    commands = typer.main.get_command(app).commands
    return {
        "errors": {name: error.__base__.__name__ for name, error in errors.items()},
        "callables": {name: _arguments(value) for name, value in callables.items()},
        "commands": {
            name: {flag: _flag(p) for p in command.params for flag in (*p.opts, *p.secondary_opts)}
            for name, command in commands.items()
        },
    }


def printed_json(command):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        app([*command.split(), "--json"], standalone_mode=False)
    return printed.getvalue()


def train(name, out, **more):
    """The base is loaded here by a relative name, so that no stored file holds an absolute path."""
    pair = transformers.AutoModelForCausalLM.from_pretrained("base"), transformers.AutoTokenizer.from_pretrained("base")
    data, settings = RUNS[name]
    return sparsetext.train(pair, data, out, **settings, **more)


def _interrupt_at_step_3(original):
    def get_batch_samples(trainer, *arguments):
        if trainer.state.global_step == 2:
            os.kill(os.getpid(), signal.SIGINT)
        return original(trainer, *arguments)

    return patch.object(transformers.Trainer, "get_batch_samples", get_batch_samples)


def _save_fluent_base():
    """On random weights, calibration would flatten every distribution, and the figures would show little."""
    model, tokenizer = tiny.model(n_embd=8), tiny.tokenizer()
    tokens = torch.tensor(tokenizer(tiny.text()).input_ids[: 8 * 96]).view(8, 96)
    optimiser = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(40):
        optimiser.zero_grad()
        model(tokens, labels=tokens).loss.backward()
        optimiser.step()
    model.save_pretrained("base")
    tokenizer.save_pretrained("base")


def store():
    _save_fluent_base()
    Path("text.txt").write_text(tiny.text(120), encoding="utf-8")
    Path("valid.txt").write_text(tiny.text(25, seed=1), encoding="utf-8")
    tiny.write_lines(Path("chats.jsonl"), tiny.conversations(4))
    for name in RUNS:
        train(name, name)
        with _interrupt_at_step_3(transformers.Trainer.get_batch_samples), contextlib.suppress(KeyboardInterrupt):
            train(name, f"{name}-interrupted")
    for name, command in COMMANDS.items():
        Path(f"{name}.json").write_text(printed_json(command), encoding="utf-8")


if __name__ == "__main__":
    (HERE / f"{sys.argv[1]}.json").write_text(json.dumps(surface(), separators=(",", ":")) + "\n", encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        store()
        shutil.make_archive(str(HERE / sys.argv[1]), "zip")
