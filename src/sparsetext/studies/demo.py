"""Cross-entropy, entmax and floormax on equal budgets. Each trains its own model, and all meet at one support."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sparsetext.common.results import Evaluation
from sparsetext.evaluation.evaluate import evaluate
from sparsetext.evaluation.tune import tune
from sparsetext.generation.generate import generate
from sparsetext.training.train import train

BASELINE = "cross-entropy"
TRAININGS = {BASELINE: "entmax:1", "entmax": "entmax", "floormax": "floormax"}
WRITER = "floormax:0.01"
NEW_TOKENS = 40
_TRUNCATIONS = "epsilon", "eta", "min-p", "top-p"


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

    def writers(self) -> dict[str, str]:
        """The decoder that we recommend for writing, and the baseline's min-p that keeps as many tokens."""
        support = self._evaluate("floormax", [WRITER])["decoders"][0]["support_mean"]
        return {"floormax": WRITER, BASELINE: self._matched(BASELINE, support, families=["min-p"])[0]}

    def write(self, name: str, decoder: str, prompt: str) -> str:
        return generate(self.folder / name, prompt, decoder=decoder, max_new_tokens=NEW_TOKENS, seed=0)[0]["text"]

    def measure(self) -> list[Evaluation]:
        """At the floormax model's own support."""
        sparse = self._evaluate("floormax", ["floormax"])
        support = sparse["decoders"][0]["support_mean"]
        truncations = self._matched(BASELINE, support, families=_TRUNCATIONS)
        entmax = self._matched("entmax", support, families=["entmax"], alphas=[1.2])
        return [self._evaluate(BASELINE, truncations), self._evaluate("entmax", entmax), sparse]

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
