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
    from sparsetext.studies.demo import NEW_TOKENS, TRAININGS, Race
    from sparsetext.studies.report.builder import build_report
    from sparsetext.studies.report.page import write_page

    logger.setLevel(logging.WARNING)  # each of the jobs below would say what it reads
    race = Race(MODEL, training, held_out, folder, STEPS, BLOCK_SIZE, _SCORED_TOKENS)
    heading(f"1. Each loss trains its own distilgpt2 on the same {STEPS} batches of the Python language reference.")
    for name in TRAININGS:
        say(f"{name} took {race.train(name):.0f} s.")
    say("All three use our fused loss, and the seconds leave out entmax's calibration.")

    heading("2. They predict held-out text, all at the floormax model's mean support.")
    result = race.measure()
    verdict = build_report(result)
    assert verdict.table and result.blocks
    show_table(verdict.table)
    say("\n".join(verdict.answer))
    say(f"± is half the width of {verdict.table.levels}.")
    say(f"This rests on {result.blocks.tokens:,} tokens and one seed.")

    heading("3. A floormax model writes with a higher floor. Its rival here is min-p, set to keep as many tokens.")
    for name, decoder in race.writers().items():
        say(f"{name}, {decoder}: " + " ".join((_PROMPT + race.write(name, decoder, _PROMPT)).split()))
    say("These are short, as a model this small soon falls into loops.")

    (folder / "held-out.txt").write_text(held_out, encoding="utf-8")
    write_page([result], folder / "report.html")
    heading(f"Open {folder / 'report.html'}. Then, with the environment active (source .venv/bin/activate), try:")
    model = shlex.quote(str(folder / "floormax"))
    flags = f"--max-new-tokens {NEW_TOKENS} --samples 3"
    say(f"sparsetext generate {model} --prompt 'The purpose of a module is' {flags}")
