"""A model type for lm-evaluation-harness. Importing this registers it, and running this is the harness's own command.

python -m sparsetext.integrations.harness --model sparsetext --model_args pretrained=DIR,decoder=entmax --tasks ...
"""

from collections.abc import Callable
from itertools import groupby
from typing import Any

import lm_eval.models  # noqa: F401  # its own model types load only while the registry is empty
import numpy as np
import torch
from lm_eval.api.instance import Instance
from lm_eval.api.model import TemplateLM
from lm_eval.api.registry import register_model
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window

from sparsetext.common.checks import check_epsilon, check_positive, check_seed
from sparsetext.common.errors import InputError
from sparsetext.common.terminal import logger, progress
from sparsetext.data.chat import prompt_limit
from sparsetext.data.examples import Example, batched
from sparsetext.data.template import Template
from sparsetext.data.tokens import encode, start_tokens, without_start
from sparsetext.decoding import from_file
from sparsetext.decoding.adjusted import Adjustments, adjusted, tempered
from sparsetext.decoding.decoders import Decoder, check_scorable, resolve
from sparsetext.decoding.logits import Logits
from sparsetext.generation.search import Search
from sparsetext.generation.text_sampler import TextSampler
from sparsetext.models.loading import LanguageModel, ModelLike
from sparsetext.models.reading import Chunks, decoder_along, read_batch
from sparsetext.studies.statistics.perplexity import surprisals

_USUAL_CONTEXT, _USUAL_NEW_TOKENS = 2048, 256
_LENGTH_KEYS = "max_gen_toks", "max_new_tokens", "max_tokens", "max_completion_tokens"  # in the harness's own order
_SAMPLING_KEYS = "do_sample", "temperature", "top_k", "top_p", "min_p", "repetition_penalty"
_GENERATION_KEYS = {"until", "num_beams", *_LENGTH_KEYS, *_SAMPLING_KEYS}
_DTYPES = "auto", "float32", "bfloat16", "float16"


@register_model("sparsetext")
class SparsetextLM(TemplateLM):
    """Scores with `(p + epsilon) / (1 + epsilon * vocabulary)` and generates with `p`, the decoder's distribution.

    With no decoder named, it scores with the model's distribution, and generates with the decoder of its folder.
    """

    def __init__(
        self,
        pretrained: ModelLike,
        decoder: str | None = None,
        epsilon: float = 1e-6,
        seed: int = 0,
        batch_size: int | str = 1,
        max_batch_size: int | None = None,
        device: str | None = None,
        dtype: str | None = None,
    ) -> None:
        super().__init__()
        self.epsilon = float(epsilon)
        self.batch_size = 1 if "auto" in str(batch_size) else int(batch_size)
        check_epsilon(self.epsilon)
        check_positive(batch_size=self.batch_size)
        check_seed(seed)
        # The harness's command passes cuda:0 even where there is none.
        device = device if torch.cuda.is_available() or device != "cuda:0" else None
        if dtype is not None and (dtype not in _DTYPES or isinstance(pretrained, tuple)):
            raise InputError(f"dtype is for a model that is yet to be loaded, and is one of: {', '.join(_DTYPES)}.")
        named = from_file.decoder(decoder) if isinstance(decoder, str) else decoder
        self.source = LanguageModel(pretrained, device, dtype)
        self.tokenizer = self.source.tokenizer
        self.decoder = resolve(named, self.source.native, tokenizer=self.source.tokenizer)
        self._writes_with = self.decoder if decoder is not None else self.source.decoder(None)
        self._decoder_is_named = decoder is not None
        self._generated_with: list[str] = []
        self._start = start_tokens(self.tokenizer)
        self.max_length = self.source.context = self.source.context or _USUAL_CONTEXT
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

    def tok_encode(self, string: str, add_special_tokens: bool | None = None, **kwargs: object) -> list[int]:
        has_start = bool(self.tokenizer.bos_token) and string.startswith(self.tokenizer.bos_token)
        special = not has_start if add_special_tokens is None else add_special_tokens
        return self.tokenizer(string, add_special_tokens=special, verbose=False)["input_ids"]

    def _loglikelihood_tokens(
        self, requests: list[tuple[object, list[int], list[int]]], **kwargs: object
    ) -> list[tuple[float, bool]]:
        check_scorable(self.decoder.family)
        examples = []
        for _, context, continuation in requests:
            if len(continuation) + max(len(self._start), 1) > self.max_length:
                raise InputError(f"A continuation of {len(continuation)} tokens does not fit the model's context.")
            tokens = self._fitted(context + continuation, self.max_length)
            examples.append(Example(tokens, [[len(tokens) - len(continuation), len(tokens)]]))
        results: list[tuple[float, bool]] = []
        with progress("Scoring", len(examples)) as advance:
            for batch in batched(examples, self.batch_size):
                results += map(self._score, batch, read_batch(self.source.model, batch))
                advance(len(batch))
        return results

    def _score(self, example: Example, chunks: Chunks) -> tuple[float, bool]:
        total, is_greedy = 0.0, True
        read = decoder_along(self.decoder, example)
        for positions, values in chunks if example.scored_count() else ():
            p = read(Logits(values)).dense
            true = p.gather(1, torch.tensor(example.tokens, device=p.device)[positions, None])[:, 0]
            total -= float(surprisals(true.cpu().numpy(), self.epsilon, p.shape[1]).sum())
            is_greedy &= bool((true == p.amax(-1)).all())
        return total, is_greedy

    def _fitted(self, tokens: list[int], limit: int) -> list[int]:
        """The end of a text that is too long, which keeps its start tokens."""
        start = self._start if tokens[: len(self._start)] == self._start else []
        return tokens if len(tokens) <= limit else start + tokens[len(tokens) - limit + len(start) :]

    def loglikelihood_rolling(self, requests: list[Instance], disable_tqdm: bool = False) -> list[float]:
        """Where the tokenizer has start tokens, they open every window, as in `evaluate`."""
        totals = []
        for request in requests:
            tokens = encode(self.tokenizer, without_start(self.tokenizer, request.args[0], self._start))
            if self._start:
                windows = [(self._start, block) for block in batched(tokens, self.max_length - len(self._start))]
            else:
                rolling = get_rolling_token_windows(tokens, self.prefix_token_id, self.max_length - 1, context_len=1)
                windows = list(map(make_disjoint_window, rolling))
            totals.append(sum(score for score, _ in self._loglikelihood_tokens([(None, *each) for each in windows])))
        return totals

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        texts: list[str] = []
        with progress("Generating", len(requests)) as advance:
            for options, alike in groupby(requests, key=lambda request: request.args[1]):
                texts += self._continue([request.args[0] for request in alike], options, advance)
        return texts

    def get_model_info(self) -> dict[str, object]:
        """The harness adds this to the `config` of its results."""
        return {"decoder": self.decoder.spec, "epsilon": self.epsilon, "generated_with": self._generated_with}

    def _continue(self, contexts: list[str], options: dict[str, Any], advance: Callable[[], None]) -> list[str]:
        options = {key: value for key, value in options.items() if value is not None}
        if unknown := options.keys() - _GENERATION_KEYS:
            raise InputError(
                f"sparsetext cannot generate with {min(unknown)}. Remove it from the task or --gen_kwargs."
            )
        until = options.get("until", [])
        beams = options.get("num_beams", 1)
        stops = list(filter(None, [until] if isinstance(until, str) else until))
        length = int(next((options[key] for key in _LENGTH_KEYS if key in options), _USUAL_NEW_TOKENS))
        check_positive(max_gen_toks=length)
        search = Search(None if beams == 1 else beams)
        writer = TextSampler(self.source, self._decoder_for(options), length, stops, search, self.batch_size)
        limit = prompt_limit(self.max_length, length) or self.max_length
        prompts = (self._fitted(self.tok_encode(context), limit) or [self.prefix_token_id] for context in contexts)
        samples = [writer.start(prompt, self._random.spawn(1)[0]) for prompt in prompts]
        writer.run(samples, lambda sample: advance())
        return [sample.stream.text for sample in samples]

    def _decoder_for(self, options: dict[str, Any]) -> Decoder:
        """Most tasks ask for greedy text by default, so that gives way to a decoder that the caller named."""
        temperature = float(options.get("temperature", options.get("do_sample", True)))
        adjustments = Adjustments(
            repetition=float(options.get("repetition_penalty", 1)),
            top_k=max(int(options.get("top_k", 0)), 0),
            top_p=float(options.get("top_p", 1)),
            min_p=float(options.get("min_p", 0)),
        )
        check_positive(repetition_penalty=adjustments.repetition, temperature=temperature or None)
        if not (0 < adjustments.top_p <= 1 and 0 <= adjustments.min_p <= 1):
            raise InputError("top_p must be above 0 and at most 1, and min_p from 0 to 1.")
        overruled = temperature == 0 and self._decoder_is_named and self.decoder.steps[-1].family.name != "greedy"
        searches = options.get("num_beams", 1) > 1  # greedy would leave a search one candidate
        decoder = tempered(self._writes_with, 1 if overruled or (searches and not temperature) else temperature)
        if decoder.spec not in self._generated_with:
            self._generated_with.append(decoder.spec)
            if overruled:
                logger.warning("The task asks for greedy text, and gets decoder=%s, which you named.", decoder.spec)
        return adjusted(decoder, adjustments)


if __name__ == "__main__":
    from lm_eval.__main__ import cli_evaluate

    cli_evaluate()
