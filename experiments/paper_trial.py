"""Do the claims of Sparse Text Generation hold? Three losses on WikiText-2, each for as long as two cores allow.

The rules, fixed before the runs:

Training. distilgpt2 takes 700 steps of 1,024 tokens on all our WikiText-2 text but the test set and the last articles
of the validation set, which are held out. Each arm tries every rate for 20 steps, and takes the one with the least
held-out loss. Its own held-out loss also picks its checkpoint, from one every 100 steps. The paper's size takes the
authors' model, data and rate, with no pilot.

Decoders. As in the paper, top-k and top-p sample the cross-entropy model, each at the value of its grid with the least
ε-perplexity on held-out text, and entmax is used as it was trained. For equal support, every truncation is brought to
the entmax model's mean support on held-out text.

Claims. Each is a set of differences on test text, with paired 95% intervals. It holds if all of them favour entmax,
fails if any favours the rival, and is open otherwise. Both entmax arms are judged.
- Entmax beats greedy, top-k and top-p in ε-perplexity; in sparsemax score; in JS.
- It repeats less than they do, by rep and by wrep.
- The distinct-2 of its continuations is nearer to the references' than theirs is.
- Its support follows the context: it covers more reference tokens than top-k of the same mean size on the same model.
- It has a lower ε-perplexity than entmax sampling on the cross-entropy model, as it is and at equal support.
- Ours: the first two at equal support, against top-k and top-p and against the newer truncations; and the study's own
  verdict on quality at equal diversity.

The gap is an arm's held-out ε-perplexity over the cross-entropy model's. It has settled if it moves by less than 0.01
from step 400 to the end.
"""

import re
from pathlib import Path

from experiments.lab import Lab

ARMS = {
    "entmax-paper": "--alpha 1.2 --no-calibrate",
    "cross-entropy": "--alpha 1",
    "entmax-calibrated": "--alpha 1.2",
}
RATES = 6.25e-5, 2e-4, 6e-4
GRIDS = {"top-k": (5, 10, 20, 50, 100), "top-p": (0.5, 0.8, 0.85, 0.9, 0.95, 0.97)}
_HELD_OUT_ARTICLES = 5
_TITLE = re.compile(r"^ = [^=].* = $", re.MULTILINE)


def split_text(lab: Lab) -> tuple[Path, Path]:
    """The training text, and the held-out articles."""
    first, second = (
        (lab.data / f"wikitext-2-raw/wiki.{name}.raw").read_text(encoding="utf-8") for name in ("train.prefix", "valid")
    )
    cut = [title.start() for title in _TITLE.finditer(second)][-_HELD_OUT_ARTICLES]
    train, held_out = lab.folder / "train.txt", lab.folder / "held-out.txt"
    if not held_out.exists():
        lab.folder.mkdir(parents=True, exist_ok=True)
        train.write_text(first + second[:cut], encoding="utf-8")
        held_out.write_text(second[cut:], encoding="utf-8")
    return train, held_out


def train(lab: Lab, arm: str) -> Path:
    loss = f"{ARMS[arm]} --best-metric loss"
    if not lab.small:
        data = f"{lab.wikitext('train')} --eval-data Salesforce/wikitext:wikitext-2-raw-v1"
        return lab.train(arm, f"openai-community/gpt2-medium {data} {loss} --save-steps 100")
    text, held_out = split_text(lab)
    common = f"distilbert/distilgpt2 --data {text} --eval-data {held_out} {loss}"

    def pilot_loss(rate: float) -> float:
        name = f"{arm}-pilot-{rate:g}"
        lab.train(name, f"{common} --lr {rate} --max-steps 20 --eval-tokens 4096")
        return min(entry["eval_loss"] for entry in lab.kept(f"{name}.train")["history"] if "eval_loss" in entry)

    rate = min(RATES, key=pilot_loss)
    return lab.train(arm, f"{common} --lr {rate} --max-steps 700 --save-steps 100 --eval-tokens 8192")


def main(lab: Lab) -> None:
    lab.each(train, ARMS)


if __name__ == "__main__":
    main(Lab.from_flags("paper-trial", __doc__))
