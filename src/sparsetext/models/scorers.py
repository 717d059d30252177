"""Small scorers of a continuation, over frozen embeddings (Holtzman and others, 2018).

Each takes [rows, tokens, width] and a state, and gives a score after every token and the next state. So the same code
reads all prefixes of a text in training, and one more token in a search. Every part of a state has its rows first.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional

WIDTH = 128
FILTERS = 1024
_MEMORY = 32
State = tuple[Tensor, ...]


class Repetition(nn.Module):
    """It sees only how like an earlier token each one is, so it learns how much repetition is natural."""

    def __init__(self) -> None:
        super().__init__()
        self.reader, self.out = nn.GRU(1, _MEMORY, batch_first=True), nn.Linear(_MEMORY, 1)

    def start(self, prompts: Tensor) -> State:
        return prompts[:, :0], prompts.new_zeros(len(prompts), _MEMORY)

    def forward(self, new: Tensor, state: State) -> tuple[Tensor, State]:
        seen = torch.cat([state[0], new], 1)
        likeness = (new @ seen.mT).tril(state[0].shape[1] - 1).amax(-1, keepdim=True)
        read, memory = self.reader(4 * likeness - 2, state[1][None].contiguous())
        return self.out(read)[..., 0], (seen, memory[0])


class Relevance(nn.Module):
    """The product of max-pooled convolutions, two tokens wide, of the prompt and of the continuation."""

    def __init__(self) -> None:
        super().__init__()
        self.convolution, self.out = nn.Linear(2 * WIDTH, FILTERS), nn.Linear(FILTERS, 1)

    @torch.no_grad()
    def detect(self, embedded: Tensor, weights: Tensor) -> None:
        """Begin as a weighted count of these tokens that occur on both sides. Random filters need far more text."""
        self.convolution.weight.zero_()[: len(embedded), WIDTH:] = 4 * embedded
        self.convolution.bias.fill_(-3)
        self.out.weight.zero_()[0, : len(weights)] = weights

    def start(self, prompts: Tensor) -> State:
        """Padding is zeros."""
        nothing = prompts.new_zeros(len(prompts), 1, WIDTH)
        pooled = (self._features(nothing, prompts) * prompts.any(-1, keepdim=True)).amax(1, keepdim=True)
        return pooled, torch.zeros_like(pooled), nothing

    def forward(self, new: Tensor, state: State) -> tuple[Tensor, State]:
        prompt, before, last = state
        pooled = _running_max(before, self._features(last, new))
        return self.out(prompt * pooled)[..., 0], (prompt, pooled[:, -1:], new[:, -1:])

    def _features(self, last: Tensor, new: Tensor) -> Tensor:
        return self.convolution(torch.cat([torch.cat([last, new[:, :-1]], 1), new], -1)).relu()


class Style(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.out = nn.Linear(WIDTH, 1)

    def start(self, prompts: Tensor) -> State:
        return (prompts.new_full((len(prompts), 1, WIDTH), -1),)

    def forward(self, new: Tensor, state: State) -> tuple[Tensor, State]:
        pooled = _running_max(state[0], new)
        return self.out(pooled * WIDTH**0.5 - 2)[..., 0], (pooled[:, -1:],)


def _running_max(before: Tensor, new: Tensor) -> Tensor:
    return torch.maximum(before, new if new.shape[1] == 1 else new.cummax(1).values)


class Scorers(nn.Module):
    """They keep embeddings of their own, so they serve any model with the same tokenizer."""

    embeddings: Tensor

    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.register_buffer("embeddings", torch.zeros(vocabulary, WIDTH, dtype=torch.float16))
        self.by_name: dict[str, Repetition | Relevance | Style] = {
            "repetition": Repetition(),
            "relevance": Relevance(),
            "style": Style(),
        }
        self.each = nn.ModuleDict(self.by_name)

    @torch.no_grad()
    def take_embeddings(self, weight: Tensor, tokens: Iterable[int]) -> None:
        """Whitened over these tokens, at unit length. As they come, all common words point much the same way."""
        weight = weight.float().cpu()
        used = torch.tensor(sorted(set(tokens)))
        centred = weight - weight[used].mean(0)
        spreads, directions = (part[..., -WIDTH:] for part in torch.linalg.eigh(centred[used].T @ centred[used]))
        main = centred @ directions / (spreads + spreads.mean() / 10 + 1e-12).sqrt()
        self.embeddings[:, : main.shape[1]] = functional.normalize(main, dim=1)

    def embed(self, rows: list[list[int]]) -> Tensor:
        """Padded with zeros. Models round their vocabularies up differently, so a token may be past ours."""
        longest = max(map(len, rows))
        tokens = torch.tensor([[*row, *[-1] * (longest - len(row))] for row in rows])
        return self.embeddings[tokens.clamp(0, len(self.embeddings) - 1)].float() * (tokens >= 0)[..., None]
