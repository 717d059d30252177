"""The CPU table: `python -m benchmarks.cpu [PART...]`. Run nothing else beside it."""

import argparse

import torch
import transformers

from benchmarks.evaluation import evaluation, scaling
from benchmarks.generation import chains, generation, guided_search
from benchmarks.inputs import CORPUS
from benchmarks.operations import attention, fused_loss, mapping, memory, portable_loss, sampling
from benchmarks.training import dp_gan_step, head_share, lora_step, training_step, unlikelihood_run

PARTS = (
    *(mapping, attention, sampling, fused_loss, portable_loss, memory),
    *(training_step, head_share, lora_step, unlikelihood_run, dp_gan_step),
    *(generation, chains, guided_search, evaluation, scaling),
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(part.__name__ for part in PARTS)}")
    OPTIONS = parser.parse_args()
    if unknown := set(OPTIONS.parts) - {part.__name__ for part in PARTS}:
        parser.error(f"no such part: {', '.join(unknown)}")
    transformers.logging.set_verbosity_error()
    torch.manual_seed(0)
    source = CORPUS.name if CORPUS.exists() else "the Python reference"
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads, text from {source}\n")
    print("| work | sparsetext | peer | peer's | ratio | target |\n|---|--:|---|--:|--:|---|")
    for part in PARTS:
        if part.__name__ in OPTIONS.parts or not OPTIONS.parts:
            part()
