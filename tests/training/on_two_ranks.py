"""Run by test_ranks.py under a launcher: our commands, then a user's own loop with FSDP."""

import json
import sys
from pathlib import Path

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import sparsetext
from sparsetext.cli import app
from tests import tiny

folder = Path(sys.argv[1])
for command in json.loads(sys.argv[2]):
    app(command, standalone_mode=False)

rank, mesh = torch.distributed.get_rank(), init_device_mesh("cpu", (2,))
model = sparsetext.enable_entmax(tiny.model("llama"), 1.3, 1.5)
for module in (*model.model.layers, model):
    fully_shard(module, mesh=mesh)
tokens = torch.tensor([[[5, 6, 7, 8]], [[9, 10]]][rank])
(2 * model(tokens, labels=tokens, num_items_in_batch=4).loss).backward()
gradients = {name: weight.grad.full_tensor().tolist() for name, weight in model.named_parameters()}
scores = sparsetext.evaluate((model, tiny.tokenizer()), [tiny.text(20)], block_size=64, max_tokens=150)
if rank == 0:
    (folder / "sharded.json").write_text(json.dumps({"gradients": gradients, "scores": scores}))
torch.distributed.destroy_process_group()
