"""Models, a tokenizer and text, all made on the spot."""

import functools
import json
import random
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

SHARED = Path(__file__).parents[2] / "shared"
END = "<|end|>"
VOCABULARY = 320

_SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2}
_GROUPED = {**_SIZES, "num_key_value_heads": 2}
FAMILIES = {
    "gpt2": {"n_embd": 32, "n_layer": 1, "n_head": 2},
    "llama": _GROUPED,
    "qwen2": _GROUPED,
    "gemma2": {**_GROUPED, "head_dim": 16, "final_logit_softcapping": 2.0},
    "granite": {**_GROUPED, "logits_scaling": 4.0},
    "cohere": {**_GROUPED, "logit_scale": 0.25},
    "phi": _SIZES,
    "mixtral": {**_GROUPED, "num_local_experts": 4, "output_router_logits": True, "router_aux_loss_coef": 0.1},
}
# Other ways to remember the past, for the decode loop.
_MAMBA = {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4}
MEMORIES = {
    "mistral": {**_GROUPED, "sliding_window": 4},
    "bloom": {"hidden_size": 32, "n_layer": 1, "n_head": 2},
    "mamba": _MAMBA,
    "mamba2": {**_MAMBA, "num_heads": 4, "head_dim": 16, "n_groups": 1, "chunk_size": 8},
    "jamba": {**_GROUPED, "num_hidden_layers": 2, "attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 2},
    "lfm2": {**_GROUPED, "num_hidden_layers": 2, "layer_types": ["conv", "full_attention"]},
    "rwkv": {"hidden_size": 32, "num_hidden_layers": 2},
    "xlstm": {"hidden_size": 128, "embedding_dim": 128, "num_hidden_layers": 1, "num_blocks": 1, "num_heads": 2},
    "recurrent_gemma": {**_GROUPED, "num_hidden_layers": 3, "lru_width": 32, "attention_window_size": 16},
    "trocr": {"d_model": 32, "decoder_layers": 1, "decoder_attention_heads": 2, "decoder_ffn_dim": 48, "init_std": 0.2},
}


def text(sentences=300, seed=0):
    pick = random.Random(seed).choice
    parts = (
        ["The cat", "A dog", "My aunt", "Every sailor", "That café"],
        ["sees", "paints", "follows", "forgets"],
        ["the moon.", "a red boat.", "three apples.", "the old bridge.\n"],
    )
    return " ".join(pick(part) for _ in range(sentences) for part in parts)


def conversations(count=12, seed=0):
    def lines(number):
        return [text(1, seed + 10 * number + turn).strip() for turn in range(5)]

    roles = "system", "user", "assistant", "user", "assistant"
    return [
        {"messages": [{"role": role, "content": line} for role, line in zip(roles, lines(number), strict=True)]}
        for number in range(count)
    ]


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return path


@functools.cache
def _rules():
    rules = Tokenizer(models.BPE())
    rules.pre_tokenizer, rules.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    options = {"special_tokens": [END], "initial_alphabet": pre_tokenizers.ByteLevel.alphabet(), "show_progress": False}
    rules.train_from_iterator([text()], trainers.BpeTrainer(vocab_size=VOCABULARY, **options))
    return rules.to_str()


def tokenizer(start_token=False):
    rules = Tokenizer.from_str(_rules())
    if start_token:
        rules.post_processor = processors.TemplateProcessing(f"{END} $A", special_tokens=[(END, 0)])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=rules, bos_token=END, eos_token=END, pad_token=END)


def byte_fallback_tokenizer():
    """As Llama 2's: spaces are pieces, the first is dropped in decoding, and rare characters are spelled in bytes."""
    pieces = ["<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *"▁abcdefghijklmnopqrstuvwxyz.", "▁o"]
    rules = Tokenizer(models.BPE({piece: id for id, piece in enumerate(pieces)}, [("▁", "o")], byte_fallback=True))
    rules.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)
    rules.decoder = decoders.Sequence(list(steps))
    rules.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=rules, bos_token="<s>", eos_token="</s>")


def chat_tokenizer(template=None):
    made = tokenizer()
    made.add_special_tokens({"additional_special_tokens": ["<go>", "<stop>"]})
    turns = "{% for m in messages %}<go>{{ m.role }}\n{{ m.content }}<stop>\n{% endfor %}"
    made.chat_template = template or turns + "{% if add_generation_prompt %}<go>assistant\n{% endif %}"
    return made


def chat(*turns, **keys):
    """A record of a user and an assistant in turn. A dict is a message's own keys."""
    messages = [turn if isinstance(turn, dict) else {"content": turn} for turn in turns]
    return {"messages": [{"role": ["user", "assistant"][n % 2], **turn} for n, turn in enumerate(messages)], **keys}


def seen(data, with_tokenizer=None, **options):
    """The rows that a model is given to score, and how many tokens are scored."""
    import sparsetext

    rows, reader = [], model(vocab_size=VOCABULARY + 8, max_position_embeddings=512)
    reader.transformer.wte.register_forward_pre_hook(lambda _, ids: rows.append(ids[0][0].tolist()))
    result = sparsetext.evaluate((reader, with_tokenizer or tokenizer()), data, decoders="greedy", **options)
    return rows, result["tokens"]


def scripted(tokens):
    """A decoder that draws these tokens."""
    remaining = iter(tokens)
    return lambda logits: torch.zeros_like(logits).index_fill_(1, torch.tensor([next(remaining)]), 1)


def model(family="gpt2", seed=0, **changes):
    shared = {"vocab_size": VOCABULARY, "max_position_embeddings": 128, "initializer_range": 0.2}
    special = {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": None}
    config = transformers.AutoConfig.for_model(
        family, **{**shared, **special, **(FAMILIES | MEMORIES)[family], **changes}
    )
    torch.manual_seed(seed)
    made = transformers.AutoModelForCausalLM.from_config(config)
    if (bias := made.get_output_embeddings().bias) is not None:
        torch.nn.init.normal_(bias)
    return made.eval()


def save(folder, family="gpt2", **changes):
    model(family, **changes).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder


def save_encoder(folder, pooling="mean_tokens"):
    """A random sentence encoder, laid out as sentence-transformers saves one."""
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=VOCABULARY, max_position_embeddings=64, initializer_range=1.0, **sizes)
    transformers.BertModel(config).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps({f"pooling_mode_{pooling}": True}))
    return folder


def save_default_judges(folder):
    """Under their hub names, over which a folder wins."""
    save(folder / "openai-community/gpt2", max_position_embeddings=1024)
    save_encoder(folder / "sentence-transformers/all-MiniLM-L6-v2")


def weights(folder):
    from safetensors.torch import load_file

    return load_file(next(Path(folder).glob("*model.safetensors")))
