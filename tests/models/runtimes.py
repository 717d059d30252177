"""The distribution that each runtime draws a folder's first token from, with no settings."""

from unittest.mock import patch

import torch
import transformers

import sparsetext
from tests import tiny

TEXT = "The cat sees"
TOKENS = torch.tensor([tiny.tokenizer().encode(TEXT)])


def logits(folder):
    return sparsetext.load(folder)[0](TOKENS).logits[0, -1].detach().double()


def decoder_of(model):
    return sparsetext.generate(model, TEXT, max_new_tokens=1)[0]["decoder"]


def drawn_from(model):
    writer = transformers.pipeline("text-generation", model=model, tokenizer=tiny.tokenizer())
    with patch.object(torch, "multinomial", wraps=torch.multinomial) as multinomial:
        writer(TEXT, max_new_tokens=1)
    return multinomial.call_args.args[0][0]


def after_load(folder):
    return drawn_from(sparsetext.load(folder)[0])


def stock(folder, modules=None):
    """With a folder for `modules`, it trusts the model's code."""
    with patch("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(modules)):
        return transformers.AutoModelForCausalLM.from_pretrained(folder, trust_remote_code=modules is not None)


def distance(p, q):
    return float((p - q).abs().sum(-1).mean() / 2)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
