"""Do the claims of Sparse Text Generation hold? Four losses on WikiText-2, each for as long as two cores allow.

The rules, fixed before the runs:

Training. distilgpt2 takes 700 steps of 1,024 tokens on all our WikiText-2 text but the test set and the last articles
of the validation set, which are held out. Each arm tries every rate for 20 steps, and takes the one with the least
held-out loss. Its own held-out loss also picks its checkpoint, from one every 100 steps. The paper's size takes the
authors' model, data and rate, with no pilot.

Decoders. As in the paper, top-k and top-p sample the cross-entropy model, each at the value of its grid with the least
ε-perplexity on held-out text, and entmax is used as it was trained. For equal support, every truncation is brought to
the entmax model's mean support on held-out text.

Claims. Each is a set of differences on test text, with paired 95% intervals. It holds if all of them favour entmax,
fails if any favours the rival, and is open otherwise. Both entmax arms are judged, and floormax in the same way.
- Entmax beats greedy, top-k and top-p in ε-perplexity; in sparsemax score; in JS.
- It repeats less than they do, by rep and by wrep.
- The distinct-2 of its continuations is nearer to the references' than theirs is.
- Its support follows the context: it covers more reference tokens than top-k of the same mean size on the same model.
- It has a lower ε-perplexity than entmax sampling on the cross-entropy model, as it is and at equal support.
- Ours: the first two at equal support, against top-k and top-p and against the newer truncations; and the study's own
  verdict on quality at equal diversity. An arm is free if its ε-perplexity is at most 1% above that of the best
  truncation at equal support.

The gap is an arm's held-out ε-perplexity over the cross-entropy model's. It has settled if it moves by less than 0.01
from step 400 to the end.
"""

import re
from collections.abc import Iterable
from operator import attrgetter
from pathlib import Path

import yaml

import sparsetext
from experiments.lab import Lab, Result, decoder_flags, winners
from sparsetext.generation.batches import grouped
from sparsetext.studies.folder import read_samples
from sparsetext.studies.metrics.registry import all_metrics
from sparsetext.studies.metrics.sample_set import SampleSet
from sparsetext.studies.result import SampleRecord, SettingResult
from sparsetext.studies.samples import Sample, Setting
from sparsetext.studies.statistics.estimates import ALPHA, Estimate
from sparsetext.studies.statistics.verdict import difference

DENSE = "cross-entropy"
ARMS = {
    "entmax-paper": "--alpha 1.2 --no-calibrate",
    DENSE: "--alpha 1",
    "entmax-calibrated": "--alpha 1.2",
    "floormax": "--distribution floormax:2e-5",
}
# Each sparse arm's distribution, at the temperature that the cross-entropy model has.
UNTRAINED = {"entmax-paper": "entmax:1.2", "entmax-calibrated": "entmax:1.2", "floormax": "floormax:2e-5"}
RATES = 6.25e-5, 2e-4, 6e-4
GRIDS = {"top-k": (5, 10, 20, 50, 100), "top-p": (0.5, 0.8, 0.85, 0.9, 0.95, 0.97)}
NEWER = "epsilon", "eta", "min-p", "typical", "top-n-sigma"
CURVES = {
    "top-k": ["top-k:20", "top-k:5"],
    "top-p": ["top-p:0.8", "top-p:0.5"],
    "min-p": ["min-p:0.002", "min-p:0.03", "min-p:0.2"],
    "eta": ["eta:3e-4", "eta:0.01", "eta:0.2"],
}
FLOORS = ["floormax:2e-5", "floormax:0.003", "floormax:0.03"]
COOLING = 1, 0.7, 0.4  # times entmax's own temperature
_HELD_OUT_ARTICLES = 5
_TITLE = re.compile(r"^ = [^=].* = $", re.MULTILINE)


def split_text(lab: Lab) -> tuple[Path, Path]:
    """The training text, and the held-out articles."""
    first, second = (
        (lab.data / f"wikitext-2-raw/wiki.{name}.raw").read_text(encoding="utf-8") for name in ("train.prefix", "valid")
    )
    cut = [title.start() for title in _TITLE.finditer(second)][-_HELD_OUT_ARTICLES]
    train, held = lab.folder / "train.txt", lab.folder / "held-out.txt"
    if not held.exists():
        lab.folder.mkdir(parents=True, exist_ok=True)
        train.write_text(first + second[:cut], encoding="utf-8")
        held.write_text(second[cut:], encoding="utf-8")
    return train, held


def train(lab: Lab, arm: str) -> Path:
    loss = f"{ARMS[arm]} --best-metric loss"
    if not lab.small:
        data = f"{lab.wikitext('train')} --eval-data Salesforce/wikitext:wikitext-2-raw-v1"
        return lab.train(arm, f"openai-community/gpt2-medium {data} {loss} --save-steps 100")
    text, held = split_text(lab)
    common = f"distilbert/distilgpt2 --data {text} --eval-data {held} {loss}"

    def pilot_loss(rate: float) -> float:
        name = f"{arm}-pilot-{rate:g}"
        lab.train(name, f"{common} --lr {rate} --max-steps 20 --eval-tokens 4096")
        return min(entry["eval_loss"] for entry in lab.kept(f"{name}.train")["history"] if "eval_loss" in entry)

    rate = min(RATES, key=pilot_loss)
    return lab.train(arm, f"{common} --lr {rate} --max-steps 700 --save-steps 100 --eval-tokens 8192")


def held_out(lab: Lab) -> str:
    return f"--data {split_text(lab)[1]} --max-tokens 16384" if lab.small else lab.wikitext("validation")


def tuned_as_in_the_paper(lab: Lab) -> list[str]:
    grid = decoder_flags(f"{family}:{value}" for family, values in GRIDS.items() for value in values)
    rows = lab.measure(f"{DENSE}.grid", f"evaluate {lab.folder / DENSE} {held_out(lab)} {grid}")["decoders"]
    by_perplexity = sorted(rows, key=lambda row: row["epsilon_perplexity"])
    return ["greedy", *(next(row["decoder"] for row in by_perplexity if row["family"] == family) for family in GRIDS)]


def family_of(arm: str) -> str:
    return UNTRAINED[arm].partition(":")[0]


def score(lab: Lab, arm: str) -> None:
    """A sparse arm and its rivals, on the same test tokens."""
    sparse, dense, own = lab.folder / arm, lab.folder / DENSE, family_of(arm)
    support = lab.measure(f"{arm}.held-out", f"evaluate {sparse} {held_out(lab)}")["decoders"][0]["support_mean"]
    test = f"{lab.wikitext('test')} --per-block" + (" --max-tokens 66048" if lab.small else "")
    lab.measure(f"{arm}.test", f"evaluate {sparse} {test} {decoder_flags([own, f'top-k:{support:.0f}', 'softmax'])}")

    alpha = "--alpha 1.2" if own == "entmax" else ""
    lab.measure(f"{arm}.sweep", f"tune {sparse} {held_out(lab)} --family {own} {alpha}")
    families = " ".join(f"--family {family}" for family in (*GRIDS, *NEWER, own))
    matching = f"tune {dense} {held_out(lab)} {families} {alpha} --match-support {support:.0f}"
    matched = winners(lab.measure(f"{arm}.matched", matching))
    rivals = [*tuned_as_in_the_paper(lab), f"{UNTRAINED[arm]}@1", "softmax", *matched]
    lab.measure(f"{arm}.rivals", f"evaluate {dense} {test} {decoder_flags(rivals)}")


def curve_of(lab: Lab, arm: str) -> list[str]:
    if family_of(arm) == "floormax":
        return FLOORS
    temperature = lab.kept(f"{arm}.train")["temperature"]
    return [f"entmax:1.2@{temperature * part:.3g}" for part in COOLING]


def write_texts(lab: Lab) -> None:
    """Each curve starts at the setting that the claims are about."""
    greedy, *tuned = tuned_as_in_the_paper(lab)
    curves = {family: [first, *CURVES[family]] for family, first in zip(GRIDS, tuned, strict=True)}
    curves |= {family: curve for family, curve in CURVES.items() if family not in GRIDS} | {"greedy": [greedy]}
    systems = {family: {"model": DENSE, "decoder": list(dict.fromkeys(curve))} for family, curve in curves.items()}
    systems |= {arm: {"model": arm, "decoder": curve_of(lab, arm)} for arm in UNTRAINED}
    data = {"data": lab.from_folder("wikitext-2-raw/wiki.test.raw"), "prompts": 48, "max-new-tokens": 40}
    if not lab.small:
        data = {"data": "Salesforce/wikitext:wikitext-2-raw-v1", "split": "test", "prompts": 500, "max-new-tokens": 150}
    file = lab.folder / "texts.yaml"
    file.write_text(yaml.safe_dump({**data, "seeds": 2, "systems": systems}, sort_keys=False), encoding="utf-8")
    lab.keep("texts", sparsetext.study(file, lab.folder / "texts"))
    samples = read_samples(lab.folder / "texts")
    lab.keep("variety", variety(samples))
    firsts = [sample for sample in samples if (sample.id, sample.seed) == (samples[0].id, 0)]
    lab.keep("texts.samples", [sample.model_dump(include={"system", "decoder", "text"}) for sample in firsts])


def variety(samples: list[SampleRecord]) -> Result:
    """By how much farther each arm's distinct-2 lies from the references' than each of the paper's rivals' does."""
    metric = all_metrics()["distinct_2"]

    def distinct(texts: Iterable[list[str]]) -> Estimate:
        by_prompt = [[Sample(text, None) for text in seeds] for seeds in texts]
        estimate = metric.compute(SampleSet(Setting(SettingResult(name="", system=""), samples=by_prompt), ()))
        assert estimate
        return estimate

    def distance(system: str) -> Estimate:
        first = next(sample.decoder for sample in samples if sample.system == system)
        by_prompt = grouped(
            (each for each in samples if (each.system, each.decoder) == (system, first)), attrgetter("id")
        )
        references = distinct([str(seeds[0].reference)] for seeds in by_prompt.values())
        return distinct([each.text for each in seeds] for seeds in by_prompt.values()).minus(references)

    absolute = metric.info.model_copy(update={"scale": "absolute"})
    return {
        arm: {
            rival: difference(absolute, distance(arm), distance(rival), ALPHA).model_dump()
            for rival in ("greedy", *GRIDS)
        }
        for arm in UNTRAINED
    }


def main(lab: Lab) -> None:
    lab.each(train, ARMS)
    tuned_as_in_the_paper(lab)
    lab.each(score, UNTRAINED)
    write_texts(lab)


if __name__ == "__main__":
    main(Lab.from_flags("paper-trial", __doc__))
