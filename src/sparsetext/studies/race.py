"""Cross-entropy, entmax and floormax on equal budgets. Each trains its own model, and all meet at one support."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from sparsetext.common.results import DecoderRow, Evaluation, Interval
from sparsetext.evaluation.evaluate import evaluate
from sparsetext.evaluation.tune import tune
from sparsetext.generation.generate import generate
from sparsetext.metrics.bootstrap import paired_interval
from sparsetext.training.train import train

BASELINE = "cross-entropy"
TRAININGS = {BASELINE: "entmax:1", "entmax": "entmax", "floormax": "floormax"}
WRITERS = {"floormax": "floormax:0.01", BASELINE: "min-p:0.1"}
NEW_TOKENS = 40
_TRUNCATIONS = "epsilon", "eta", "min-p", "top-p"


class Standing(NamedTuple):
    training: str
    seconds: float
    row: DecoderRow
    gap: Interval  # of its ε-perplexity from that of the best truncation, which itself has none


@dataclass
class Race:
    model: str
    training_text: str
    held_out_text: str
    folder: Path
    steps: int
    block_size: int
    scored_tokens: int

    def train(self, name: str) -> float:
        """The seconds that this loss took for its steps."""
        with TemporaryDirectory() as scratch:  # an untimed step, so that no loss pays for compiling its kernels
            self._train(name, Path(scratch), max_steps=1, calibrate=False)
        return self._train(name, self.folder / name, max_steps=self.steps)

    def write(self, name: str, prompt: str) -> str:
        return generate(self.folder / name, prompt, decoder=WRITERS[name], max_new_tokens=NEW_TOKENS, seed=0)[0]["text"]

    def measure(self) -> dict[str, Evaluation]:
        """At the floormax model's own support. The baseline's best truncation there comes first among its rows."""
        sparse = self._evaluate("floormax", ["floormax"])
        support = sparse["decoders"][0]["support_mean"]
        truncations = self._matched(BASELINE, support, families=_TRUNCATIONS)
        entmax = self._matched("entmax", support, families=["entmax"], alphas=[1.2])
        return {
            BASELINE: self._evaluate(BASELINE, truncations),
            "entmax": self._evaluate("entmax", entmax),
            "floormax": sparse,
        }

    def _train(self, name: str, out: Path, **settings: Any) -> float:
        settings |= {"block_size": self.block_size, "batch_size": 2, "lr": 2e-4, "dropout": False}
        summary = train(self.model, [self.training_text], out, distribution=TRAININGS[name], **settings)
        return summary["history"][-1]["train_runtime"]

    def _text(self) -> dict[str, Any]:
        return {"data": [self.held_out_text], "block_size": self.block_size, "max_tokens": self.scored_tokens}

    def _matched(self, name: str, support: float, **sweep: Any) -> list[str]:
        tuned = tune(self.folder / name, match_support=support, **sweep, **self._text())
        return [row["decoder"] for row in tuned["decoders"]]

    def _evaluate(self, name: str, decoders: list[str]) -> Evaluation:
        return evaluate(self.folder / name, decoders=decoders, per_block=True, **self._text())


def standings(seconds: dict[str, float], results: dict[str, Evaluation]) -> list[Standing]:
    best = results[BASELINE]["decoders"][0]
    return [
        Standing(name, seconds[name], row, None if row is best else paired_interval(row, best, "epsilon_perplexity"))
        for name, result in results.items()
        for row in result["decoders"]
    ]
