"""Does `evaluate` give gpt2's published WikiText-2 perplexity?

llm.c (pull request 276) reports 29.94 for the hub's raw test rows joined with two line breaks, in blocks of 1,024 that
do not overlap. The rule, fixed before the run: ours must lie within 0.1% of it.
"""

import json
from pathlib import Path

from experiments.lab import Lab

PUBLISHED, TOLERANCE = 29.94, 0.001


def as_hub_rows(lab: Lab) -> Path:
    """There, each line is a row that keeps its line break, and a blank line is an empty row."""
    lines = (lab.data / "wikitext-2-raw/wiki.test.raw").read_text(encoding="utf-8").splitlines(keepends=True)
    lab.folder.mkdir(parents=True, exist_ok=True)
    rows = lab.folder / "rows.json"
    rows.write_text(json.dumps([{"text": line if line.strip() else ""} for line in lines]), encoding="utf-8")
    return rows


def main(lab: Lab) -> None:
    flags = rf"--data {as_hub_rows(lab)} --separator '\n\n' --block-size 1024 --decoder softmax"
    ours = lab.measure("gpt2", f"evaluate openai-community/gpt2 {flags}")["decoders"][0]["perplexity"]
    if abs(ours / PUBLISHED - 1) > TOLERANCE:
        raise SystemExit(f"The perplexity is {ours:.3f}, and not the published {PUBLISHED}.")
    print(f"The perplexity is {ours:.3f}, and the published one {PUBLISHED}.")


if __name__ == "__main__":
    main(Lab.from_flags("outside-check", __doc__, sizes=["small"]))
