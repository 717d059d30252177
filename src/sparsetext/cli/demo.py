"""The whole job, with nothing to supply."""

import logging
import shlex
from itertools import count
from pathlib import Path
from typing import Annotated

from typer import Option

from sparsetext.cli.output import heading, say, show_table
from sparsetext.common.folders import check_unused
from sparsetext.common.terminal import logger
from sparsetext.data.python_reference import training_and_held_out
from sparsetext.report import tables

MODEL = "distilbert/distilgpt2"
STEPS = 12
BLOCK_SIZE = 128
_SCORED_TOKENS = 1024
_PROMPT = "When a function is called,"


def demo(out: Annotated[Path | None, Option(help="Default: ./sparsetext-demo", metavar="DIR")] = None) -> None:
    """Race cross-entropy, entmax and floormax on distilgpt2, in a few minutes on 2 cores."""
    unused = (Path("sparsetext-demo" + (f"-{number}" if number > 1 else "")) for number in count(1))
    folder = check_unused(out or next(path for path in unused if not path.exists()))
    training, held_out = training_and_held_out()
    from sparsetext.report.page import write_page
    from sparsetext.studies.race import BASELINE, NEW_TOKENS, TRAININGS, WRITERS, Race, standings

    logger.setLevel(logging.WARNING)  # each of the jobs below would say what it reads
    race = Race(MODEL, training, held_out, folder, STEPS, BLOCK_SIZE, _SCORED_TOKENS)
    heading(f"1. Each loss trains its own distilgpt2 on the same {STEPS} batches of the Python language reference.")
    seconds = {}
    for name in TRAININGS:
        seconds[name] = race.train(name)
        say(f"{name} took {seconds[name]:.0f} s.")

    heading("2. They predict held-out text, all at the floormax model's mean support. Lower ε-perplexity is better.")
    results = race.measure()
    show_table(tables.race(standings(seconds, results)))
    say(
        f"Differences are from the best truncation, with a paired 95% interval over {results[BASELINE]['tokens']:,} "
        "tokens.\nThere is one seed, and the seconds leave out entmax's calibration."
    )

    heading("3. For writing we recommend a higher floor. Its rival here is min-p, which is about as strict.")
    for name, decoder in WRITERS.items():
        say(f"{name}, {decoder}: " + " ".join((_PROMPT + race.write(name, _PROMPT)).split()))
    say("These are short, as a model this small soon falls into loops.")

    (folder / "held-out.txt").write_text(held_out, encoding="utf-8")
    for result in results.values():
        result["data"] = "the Python reference, held out"
    write_page(list(results.values()), folder / "report.html")
    heading(f"Open {folder / 'report.html'}. Then, with the environment active (source .venv/bin/activate), try:")
    model = shlex.quote(str(folder / "floormax"))
    flags = f"--decoder {WRITERS['floormax']} --max-new-tokens {NEW_TOKENS} --samples 3"
    say(f"sparsetext generate {model} --prompt 'The purpose of a module is' {flags}")
