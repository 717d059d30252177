"""A model type for lm-evaluation-harness. Importing this registers it, and running this is the harness's own command.

python -m sparsetext.integrations.harness --model sparsetext --model_args pretrained=DIR,decoder=entmax --tasks ...
"""

from itertools import groupby
from typing import Any

import lm_eval.models  # noqa: F401  # its own model types load only while the registry is empty
import numpy as np
import torch
from lm_eval.api.model import TemplateLM
from lm_eval.api.registry import register_model
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window

from sparsetext.common.checks import check_epsilon, check_positive, check_seed
from sparsetext.common.errors import InputError
from sparsetext.common.terminal import progress
from sparsetext.data.chat import prompt_limit
from sparsetext.data.examples import Example, batched
from sparsetext.data.template import Template
from sparsetext.decoding.decoders import check_scorable, resolve
from sparsetext.generation.sampler import Draft, Sampler
from sparsetext.generation.streaming import TextStream
from sparsetext.metrics.perplexity import surprisals
from sparsetext.models.loading import LanguageModel
from sparsetext.models.reading import logits_of, read_batch

_USUAL_CONTEXT, _USUAL_NEW_TOKENS = 2048, 256
_DTYPES = "auto", "float32", "bfloat16", "float16"


@register_model("sparsetext")
class SparsetextLM(TemplateLM):
    """Scores with `(p + epsilon) / (1 + epsilon * vocabulary)` and generates with `p`, the decoder's distribution."""

    def __init__(
        self,
        pretrained: Any,
        decoder: str | None = None,
        epsilon: float = 1e-6,
        seed: int = 0,
        batch_size: int | str = 1,
        max_batch_size: int | None = None,
        device: str | None = None,
        dtype: str | None = None,
    ) -> None:
        super().__init__()
        self.epsilon, self.batch_size = float(epsilon), 1 if "auto" in str(batch_size) else int(batch_size)
        check_epsilon(self.epsilon)
        check_positive(batch_size=self.batch_size)
        check_seed(seed)
        # The harness's command passes cuda:0 even where there is none.
        device = device if torch.cuda.is_available() or device != "cuda:0" else None
        if dtype is not None and (dtype not in _DTYPES or isinstance(pretrained, tuple)):
            raise InputError(f"dtype is for a model that is yet to be loaded, and is one of: {', '.join(_DTYPES)}.")
        self.source = LanguageModel(pretrained, device, dtype)
        self.tokenizer, self.decoder = self.source.tokenizer, resolve(decoder, self.source.native)
        self.max_length = self.source.context or _USUAL_CONTEXT
        self._random = np.random.default_rng(seed)

    @property
    def eot_token_id(self) -> int:
        return self.tokenizer.eos_token_id

    @property
    def prefix_token_id(self) -> int:
        return self.eot_token_id if self.tokenizer.bos_token_id is None else self.tokenizer.bos_token_id

    @property
    def tokenizer_name(self) -> str:
        return self.source.name.replace("/", "__")

    def apply_chat_template(self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True) -> str:
        return self.tokenizer.apply_chat_template(
            chat_history,
            chat_template=Template(self.tokenizer).plain,
            tokenize=False,
            add_generation_prompt=add_generation_prompt,
            continue_final_message=not add_generation_prompt,
        )

    def tok_encode(self, string: str, add_special_tokens: bool | None = None, **kwargs: Any) -> list[int]:
        has_start = bool(self.tokenizer.bos_token) and string.startswith(self.tokenizer.bos_token)
        special = not has_start if add_special_tokens is None else add_special_tokens
        return self.tokenizer(string, add_special_tokens=special, verbose=False)["input_ids"]

    def _loglikelihood_tokens(self, requests: list[Any], **kwargs: Any) -> list[tuple[float, bool]]:
        check_scorable(self.decoder.family)
        examples = []
        for _, context, continuation in requests:
            if len(continuation) >= self.max_length:
                raise InputError(f"A continuation of {len(continuation)} tokens does not fit the model's context.")
            tokens = (context + continuation)[-self.max_length :]
            examples.append(Example(tokens, [[len(tokens) - len(continuation), len(tokens)]]))
        results: list[tuple[float, bool]] = []
        with progress("Scoring", len(examples)) as advance:
            for batch in batched(examples, self.batch_size):
                results += map(self._score, batch, read_batch(self.source.model, batch))
                advance(len(batch))
        return results

    def _score(self, example: Example, chunks: Any) -> tuple[float, bool]:
        total, is_greedy = 0.0, True
        for positions, values in chunks if example.scored_count() else ():
            p = self.decoder(logits_of(example, positions, values)).dense
            true = p.gather(1, torch.tensor(example.tokens, device=p.device)[positions, None])[:, 0]
            total -= float(surprisals(true.cpu().numpy(), self.epsilon, p.shape[1]).sum())
            is_greedy &= bool((true == p.amax(-1)).all())
        return total, is_greedy

    def loglikelihood_rolling(self, requests: list[Any], disable_tqdm: bool = False) -> list[float]:
        totals = []
        for request in requests:
            tokens = self.tok_encode(request.args[0], add_special_tokens=False)
            windows = get_rolling_token_windows(tokens, self.prefix_token_id, self.max_length - 1, context_len=1)
            scores = self._loglikelihood_tokens([(None, *make_disjoint_window(window)) for window in windows])
            totals.append(sum(score for score, _ in scores))
        return totals

    def generate_until(self, requests: list[Any], disable_tqdm: bool = False) -> list[str]:
        """A task's own sampling settings are ignored: the decoder is what is being measured."""
        texts: list[str] = []
        with progress("Generating", len(requests)) as advance:
            for options, alike in groupby(requests, key=lambda request: request.args[1]):
                texts += self._continue([request.args[0] for request in alike], options, advance)
        return texts

    def _continue(self, contexts: list[str], options: dict[str, Any], advance: Any) -> list[str]:
        until = options.get("until") or []
        stops = list(filter(None, [until] if isinstance(until, str) else until))
        length = options.get("max_gen_toks", options.get("max_new_tokens", _USUAL_NEW_TOKENS))
        limit = prompt_limit(self.max_length, length) or self.max_length
        prompts = (self.tok_encode(context)[-limit:] or [self.prefix_token_id] for context in contexts)
        drafts = [Draft(prompt, self._random.spawn(1)[0]) for prompt in prompts]
        streams = {draft: TextStream(self.tokenizer, draft.prompt, stops) for draft in drafts}

        def read(draft: Draft, final: bool = False) -> bool:
            streams[draft].new_text(draft.content, final)
            advance(final)
            return streams[draft].stopped

        sampler = Sampler(
            self.decoder, length, self.source.stop_tokens, self.max_length, self.batch_size, on_token=read
        )
        sampler.run(self.source.model, drafts, lambda draft: read(draft, final=True))
        return [stream.text for stream in streams.values()]


if __name__ == "__main__":
    from lm_eval.__main__ import cli_evaluate

    cli_evaluate()
