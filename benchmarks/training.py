"""Whole training steps."""

import copy
import itertools
import statistics
import sys
import tempfile
import time
from contextlib import redirect_stdout
from functools import partial

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook

import sparsetext
from benchmarks.inputs import DISTILGPT2, FLOOR, blocks, text
from benchmarks.timing import Work, in_new_process, race, resident_megabytes, row
from sparsetext.data.corpus import Corpus
from sparsetext.data.examples import collate
from sparsetext.models.enable import set_native
from sparsetext.models.loading import LanguageModel
from sparsetext.ops.entmax import Entmax
from sparsetext.training.calibrate import calibrated
from sparsetext.training.dp_gan import DpGan
from sparsetext.training.objectives import loss_of

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
_FLOORMAX = f"floormax:{FLOOR}"


def _update(loss: Tensor, optimiser: torch.optim.Optimizer) -> None:
    loss.backward()
    torch.nn.utils.clip_grad_norm_(optimiser.param_groups[0]["params"], 1)
    optimiser.step()
    optimiser.zero_grad()


def _adam(model: torch.nn.Module) -> torch.optim.Optimizer:
    return torch.optim.AdamW(model.parameters(), 1e-6, fused=True)


def _step(model: torch.nn.Module, tokens: Tensor, optimiser: torch.optim.Optimizer) -> Work:
    model.train()
    return lambda: _update(model(tokens, labels=tokens, use_cache=False).loss, optimiser)


def _distilgpt2_step(loss: str) -> Work:
    source = LanguageModel(DISTILGPT2, "cpu")
    model = source.model
    if loss == "floormax":
        sparsetext.enable(model, _FLOORMAX)
    elif loss == "cross-entropy as `--alpha 1`":
        sparsetext.enable(model, "entmax:1")
    elif loss == "calibrated entmax":
        examples = source.prepare(Corpus([text()]), 512, max_tokens=1024)
        set_native(model, calibrated(model, examples, Entmax(1.2)))
    return _step(model, blocks(source.tokenizer, 2), _adam(model))


def training_step() -> None:
    limits = {"floormax": {"at_most": 0.75}, "calibrated entmax": {"at_most": 0.8}, "cross-entropy as `--alpha 1`": {}}
    times = race({loss: _distilgpt2_step(loss) for loss in (*limits, "stock")}, 3)
    for loss, limit in limits.items():
        row(f"training step, distilgpt2, 2 × 512, {loss}", times[loss], "stock step", times["stock"], **limit)


def head_share() -> None:
    """The tokens that are added to distilgpt2 are copies of its rarest, so the support stays a real one."""

    def with_150_000_tokens() -> LanguageModel:
        source = LanguageModel(DISTILGPT2, "cpu")
        weight = source.model.resize_token_embeddings(150_000, mean_resizing=False).weight.data
        weight[source.vocabulary :] = weight[188]  # a control character, which its training text never had
        return source

    medium = partial(LanguageModel, "openai-community/gpt2-medium", "cpu")
    for name, load in {"distilgpt2 with 150,000 tokens": with_150_000_tokens, "gpt2-medium": medium}.items():
        source = load()
        # The two sides share their weights and optimiser, as two of each would take 16 GB.
        stock = source.model
        tokens = blocks(source.tokenizer, 1)
        ours = sparsetext.enable(copy.deepcopy(stock, {id(each): each for each in stock.parameters()}), _FLOORMAX)
        optimiser = _adam(stock)
        times = race({"ours": _step(ours, tokens, optimiser), "stock": _step(stock, tokens, optimiser)}, 3)
        share = stock.lm_head.weight.numel() / stock.num_parameters()
        row(f"training step, {name} (head {share:.0%}), 512, floormax", times["ours"], "stock step", times["stock"])
        del source, stock, ours, optimiser


def _lora_cost(is_ours: bool, texts: list[str]) -> tuple[float, float]:
    """The median milliseconds of a step, and the peak megabytes."""
    import datasets
    import peft
    import trl

    ends: list[float] = []
    register_optimizer_step_post_hook(lambda *_: ends.append(time.perf_counter()))
    prompts = {"prompt": [each[:1] for each in texts], "completion": [each[1:] for each in texts]}
    data = datasets.Dataset.from_dict(prompts)
    sizes = {"max_steps": 4, "gradient_checkpointing": True}
    with tempfile.TemporaryDirectory() as out, redirect_stdout(sys.stderr):
        if is_ours:
            work = partial(
                sparsetext.train, CHAT, data, out, distribution="floormax", lora_rank=16, batch_size=2, **sizes
            )
        else:
            # Its default of bfloat16 is emulated on most CPUs, which would hand us the race.
            settings = trl.SFTConfig(
                out, per_device_train_batch_size=2, use_cpu=True, bf16=False, report_to=[], **sizes
            )
            lora = peft.LoraConfig(r=16, target_modules="all-linear", task_type="CAUSAL_LM")
            work = trl.SFTTrainer(CHAT, settings, train_dataset=data, peft_config=lora).train
        peak = resident_megabytes(work)[1]
    return 1e3 * statistics.median(later - earlier for earlier, later in itertools.pairwise(ends)), peak


def lora_step() -> None:
    """Every batch is the same two texts, and both sides recompute activations, as TRL does by default."""
    texts = [text()[start : start + 1500].strip() for start in (0, 1500)]
    ours, theirs = (in_new_process(_lora_cost, is_ours, texts) for is_ours in (True, False))
    row("LoRA step, SmolLM2-135M, floormax", ours[0], "TRL's `SFTTrainer`", theirs[0], at_most=0.85)
    row("its peak memory", ours[1], "TRL's `SFTTrainer`", theirs[1], "MB", at_most=1)


def unlikelihood_run() -> None:
    """One layer leaves little but the loss, so this is the most that the penalty can cost."""

    def run(unlikelihood: str | None) -> None:
        model, tokenizer = sparsetext.load(DISTILGPT2, device="cpu")
        del model.transformer.h[1:]
        model.config.n_layer = 1
        with tempfile.TemporaryDirectory() as out, redirect_stdout(sys.stderr):
            settings = {"distribution": "floormax", "unlikelihood": unlikelihood, "max_steps": 6, "batch_size": 2}
            sparsetext.train((model, tokenizer), [text()[:40_000]], out, **settings)

    ends: list[float] = []
    steps: dict[str | None, list[float]] = {"token": [], None: []}
    with register_optimizer_step_post_hook(lambda *_: ends.append(time.perf_counter())):
        for unlikelihood in (*steps, *steps):
            run(unlikelihood)
            steps[unlikelihood] += [1e3 * (later - earlier) for earlier, later in itertools.pairwise(ends[-6:])]
    ours, plain = map(statistics.median, steps.values())
    row("step with token unlikelihood, distilgpt2 cut to one layer", ours, "one without", plain, at_most=1.15)


def dp_gan_step() -> None:
    """Its parts are our sampling, the discriminator's step, and a stock step on the samples."""
    source = LanguageModel(DISTILGPT2, "cpu")
    stock = LanguageModel(DISTILGPT2, "cpu").model.eval()
    model = sparsetext.enable(source.model, _FLOORMAX)
    tokens = blocks(source.tokenizer, 1)
    objective = DpGan(model, source, 0, has_replies=False, step=lambda: 0)
    ours_adam = _adam(model)
    stock_adam = _adam(stock)

    def ours() -> None:
        (batch,) = objective.batches([{"input_ids": tokens, "labels": tokens}])
        inputs = {key: batch[key] for key in ("input_ids", "attention_mask", "labels")}
        _update(model(**inputs, use_cache=False, causal_loss=loss_of([objective], batch)).loss, ours_adam)

    def parts() -> None:
        stretches = tokens.view(2, -1)
        samples = objective.sample(stretches[:, :32].tolist())
        objective.judge_and_learn([[sample.tokens for sample in samples]], [stretches[:, 32:64].tolist()])
        _update(stock(**collate([sample.example for sample in samples]), use_cache=False).loss, stock_adam)

    times = race({"ours": ours, "peer": parts}, 3)
    row("DP-GAN step, distilgpt2, floormax, 8 × 32 tokens", times["ours"], "its parts", times["peer"], at_most=1.3)
