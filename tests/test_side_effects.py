"""Importing and using sparsetext leaves the caller's process, and every plain model, as they were."""

import subprocess
import sys

import pytest

CALLER = """
import csv, gc, importlib, logging, os, pkgutil, signal, sys
gc.set_threshold(50_000)  # for speed
import datasets, matplotlib, peft, torch, transformers
import lm_eval, threadpoolctl  # each sets an environment variable of its own as it is imported

folder, table = sys.argv[1:]
plain = transformers.AutoModelForCausalLM.from_pretrained(folder)
classes = (*type(plain).__mro__, transformers.Trainer, transformers.GenerationConfig, peft.PeftModel, torch.Tensor)

def state():
    return {
        **os.environ,
        "csv": csv.field_size_limit(),
        "collector": (gc.get_threshold(), gc.get_freeze_count()),
        "logging": (logging.root.level, list(logging.root.handlers), transformers.logging.get_verbosity()),
        "bars": (datasets.is_progress_bar_enabled(), transformers.logging.is_progress_bar_enabled()),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "torch": (torch.get_num_threads(), torch.is_grad_enabled(), torch.get_float32_matmul_precision()),
        "random": torch.get_rng_state().tolist(),
        "plots": {key: str(matplotlib.rcParams[key]) for key in matplotlib.rcParams if key != "backend"},
        "path": list(sys.path),
        "classes": [{name: id(member) for name, member in vars(each).items() if name[:2] != "__"} for each in classes],
    }

def behaviour():
    tokens = torch.tensor([[5, 6, 7]])
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return plain(tokens, labels=tokens).loss.item(), plain.generate(tokens, do_sample=True, max_length=20).tolist()

expected, before = behaviour(), state()
import sparsetext
for module in pkgutil.walk_packages(sparsetext.__path__, "sparsetext."):
    if not module.name.endswith(("__main__", "vllm_plugin", "vllm_worker")) and ".cuda" not in module.name:
        importlib.import_module(module.name)
sparse = sparsetext.enable(sparsetext.load(folder)[0], "floormax")
sparse(torch.tensor([[5, 6]]), labels=torch.tensor([[5, 6]]))
sparsetext.evaluate(folder, table)
sparsetext.generate(folder, "The", max_new_tokens=2)
changed = [key for key, value in state().items() if value != before.get(key)]
assert not changed, changed
assert behaviour() == expected
"""


@pytest.mark.slow
def test_the_caller_sees_no_change(base, tmp_path):
    (tmp_path / "rows.csv").write_text("text\nThe cat sees the moon.\n", encoding="utf-8")
    run = subprocess.run([sys.executable, "-c", CALLER, base, tmp_path / "rows.csv"], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


@pytest.mark.slow
def test_a_command_ends_without_a_word_from_other_libraries(base):
    command = [sys.executable, "-m", "sparsetext", "generate", base, "--prompt", "The", "--max-new-tokens", "2"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "[softmax, mean support 320]\n")
