"""The demo's race of three losses on equal budgets. Each trains its own model, and all meet at one support."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from sparsetext.decoding.decoders import resolve
from sparsetext.generation.generate import generate
from sparsetext.models.loading import LanguageModel
from sparsetext.studies.config import Config, RunningText
from sparsetext.studies.context import Study
from sparsetext.studies.evaluate import ScoredSystem
from sparsetext.studies.result import Result
from sparsetext.studies.run import run
from sparsetext.studies.tune import tune
from sparsetext.training.train import train

BASELINE = "cross-entropy"
TRAININGS = {BASELINE: "entmax:1", "entmax": "entmax", "floormax": "floormax"}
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
        shared = {"distribution": TRAININGS[name], "block_size": self.block_size, "batch_size": 2, "dropout": False}
        with TemporaryDirectory() as scratch:  # an untimed step, so that no loss pays for compiling its kernels
            train(self.model, [self.training_text], scratch, **shared, lr=2e-4, max_steps=1, calibrate=False)
        summary = train(self.model, [self.training_text], self.folder / name, **shared, lr=2e-4, max_steps=self.steps)
        return summary["history"][-1]["train_runtime"]

    def measure(self) -> Result:
        """At the support that the floormax model was trained for."""
        support = self._support("floormax")
        truncations = self._matched(BASELINE, support, _TRUNCATIONS)
        entmax = self._matched("entmax", support, ["entmax"])
        result = self._score({BASELINE: truncations, "entmax": entmax, "floormax": ["floormax"]})
        result.data = "the Python reference, held out"
        return result

    def writers(self) -> dict[str, str]:
        """The decoder that the floormax model writes with, and the baseline's min-p that keeps as many tokens."""
        spec = LanguageModel(self.folder / "floormax").decoder(None).spec
        return {"floormax": spec, BASELINE: self._matched(BASELINE, self._support(spec), ["min-p"])[0]}

    def write(self, name: str, decoder: str, prompt: str) -> str:
        return generate(self.folder / name, prompt, decoder=decoder, max_new_tokens=NEW_TOKENS, seed=0)[0]["text"]

    def _support(self, floormax: str) -> float:
        return self._score({"floormax": [floormax]}).settings[0].value("support_mean") or 1

    def _matched(self, name: str, support: float, families: Sequence[str]) -> list[str]:
        tuned = tune(
            self.folder / name,
            [self.held_out_text],
            families=families,
            alphas=[1.2],
            match_support=support,
            block_size=self.block_size,
            max_tokens=self.scored_tokens,
        )
        return [row["decoder"] for row in tuned["decoders"]]

    def _score(self, specs: Mapping[str, Sequence[str]]) -> Result:
        systems = {}
        for name, its_specs in specs.items():
            source = LanguageModel(self.folder / name)
            decoders = [resolve(spec, source.native) for spec in its_specs]
            systems[name] = ScoredSystem(model=source, named={f"{each.spec} on {name}": each for each in decoders})
        text = RunningText(self.block_size, self.scored_tokens)
        config = Config(kind="evaluate", data=[self.held_out_text], systems=systems, writes=False, running_text=text)
        return run(Study(config))
