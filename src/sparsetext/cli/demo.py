"""The whole job, with nothing to supply."""

import shlex
from itertools import count
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import sparsetext
from sparsetext.cli.output import heading, say, show_scores
from sparsetext.common.checks import DEFAULT_ALPHA
from sparsetext.data.python_reference import training_and_held_out
from sparsetext.models.folders import check_unused

MODEL = "distilbert/distilgpt2"
STEPS = 60
BLOCK_SIZE = 256
_SCORED_TOKENS = 4096
_PEERS = ["greedy", "top-k:50", "top-p:0.9"]


def demo(out: Annotated[Path | None, Option(help="Default: ./sparsetext-demo", metavar="DIR")] = None) -> None:
    """Watch distilgpt2 become sparse, in about five minutes on 2 cores."""
    unused = (Path("sparsetext-demo" + (f"-{number}" if number > 1 else "")) for number in count(1))
    folder = check_unused(out or next(path for path in unused if not path.exists()))
    training, held_out = training_and_held_out()
    from sparsetext.report.page import write_page

    def measure(model: str | Path, entmax: str, with_samples: bool) -> dict[str, Any]:
        result = sparsetext.evaluate(
            model,
            [held_out],
            decoders=[entmax, "softmax", *_PEERS],
            block_size=BLOCK_SIZE,
            max_tokens=_SCORED_TOKENS,
            max_new_tokens=60,
            for_report=with_samples,
        )
        result["data"] = "the Python reference, held out"
        show_scores({**result, "generated": None}, differences=False)
        return result

    heading("1. Before. Logits learned for softmax are too sharp for entmax: see its coverage.")
    before = measure(MODEL, f"entmax:{DEFAULT_ALPHA}@1", with_samples=False)
    heading(f"2. Calibrating, then training for {STEPS} steps on the Python language reference.")
    sparsetext.train(MODEL, [training], folder, block_size=BLOCK_SIZE, batch_size=2, max_steps=STEPS, lr=2e-4)
    heading("3. After. The other decoders now read logits that were trained for entmax.")
    after = measure(folder, "entmax", with_samples=True)

    heading("4. Samples, continuing: " + " ".join(after["generated"]["prompts"][0].split()))
    for row in after["generated"]["decoders"]:
        heading(row["decoder"])
        say(" ".join("".join(token["text"] for token in row["samples"][0]).split()))

    (folder / "held-out.txt").write_text(held_out, encoding="utf-8")
    write_page([after, before], folder / "report.html")
    place = shlex.quote(str(folder))
    heading("Next")
    say(
        f"Open {folder / 'report.html'}. With the environment active (`source .venv/bin/activate` after make), try:\n"
        f"  sparsetext generate {place} --prompt 'A class definition'\n"
        f"  sparsetext tune {place} --data {place}/held-out.txt --max-tokens 4096 --match-support 200\n"
        f"  sparsetext train {MODEL} --data YOUR_TEXT.txt --out my-model"
    )
