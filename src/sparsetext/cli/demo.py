"""The whole job, with nothing to supply."""

import shlex
from itertools import count
from pathlib import Path
from typing import Annotated

from typer import Option

from sparsetext.cli.output import heading, say, show_table
from sparsetext.data.python_reference import training_and_held_out
from sparsetext.models.folders import check_unused
from sparsetext.report import tables

MODEL = "distilbert/distilgpt2"
STEPS = 32
BLOCK_SIZE = 256
_SCORED_TOKENS = 3072


def demo(out: Annotated[Path | None, Option(help="Default: ./sparsetext-demo", metavar="DIR")] = None) -> None:
    """Race cross-entropy, entmax and floormax on distilgpt2, in about five minutes on 2 cores."""
    unused = (Path("sparsetext-demo" + (f"-{number}" if number > 1 else "")) for number in count(1))
    folder = check_unused(out or next(path for path in unused if not path.exists()))
    training, held_out = training_and_held_out()
    from sparsetext.report.page import write_page
    from sparsetext.studies.race import BASELINE, Race, standings

    race = Race(MODEL, training, held_out, folder, STEPS, BLOCK_SIZE, _SCORED_TOKENS)
    heading(f"1. Each loss trains its own model, on the same {STEPS} batches of the Python language reference.")
    seconds = race.train()
    heading("2. Every decoder is brought to the floormax model's mean support, on held-out text.")
    results = race.measure()

    heading("3. Samples, continuing: " + " ".join(results[BASELINE]["generated"]["prompts"][0].split()))
    for name, result in results.items():
        result["data"], row = "the Python reference, held out", result["generated"]["decoders"][0]
        heading(f"{name}, {row['decoder']}")
        say(" ".join("".join(token["text"] for token in row["samples"][0]).split()))

    heading("4. The race. Lower is better for seconds and for ε-perplexity.")
    show_table(tables.race(standings(seconds, results)))
    say(
        "Seconds are those of the training steps; entmax also calibrates first. Differences are from the best\n"
        f"truncation, with a paired 95% interval over {results[BASELINE]['tokens']:,} tokens. There is one seed."
    )

    (folder / "held-out.txt").write_text(held_out, encoding="utf-8")
    write_page(list(results.values()), folder / "report.html")
    place = shlex.quote(str(folder))
    heading("Next")
    say(
        f"Open {folder / 'report.html'}. With the environment active (`source .venv/bin/activate` after make), try:\n"
        f"  sparsetext generate {place}/floormax --prompt 'A class definition' --decoder floormax:0.01\n"
        f"  sparsetext tune {place}/floormax --data {place}/held-out.txt --max-tokens 4096 --match-support 200\n"
        f"  sparsetext train {MODEL} --data YOUR_TEXT.txt --distribution floormax --out my-model"
    )
