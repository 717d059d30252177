"""Which metric orders systems as people did? `sparsetext.study`, with no options, on three sets of rated texts.

People *clearly* told two systems apart
- in HANNA, if the mean of its six ratings differs at the 5% level, by a t-test that is paired by prompt;
- in MAUVE's study, if the authors' scores for all three of their questions order the two alike;
- in the study of contrastive search, if the raters' choices, summed for each prompt, differ at the 5% level.
The human texts are the references, and not a system.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from itertools import permutations
from pathlib import Path

import numpy as np
from scipy.stats import ttest_1samp

import sparsetext
from experiments.lab import Lab, Result, read_records
from sparsetext.studies.metrics.quality import QUALITY_PARTS

HUMAN = "human"
_OF_ONE_TEXT = "quality", *QUALITY_PARTS
_AGAINST_REFERENCES = "judge_distance", "chrf"
_CONTRASTIVE_FILES = {"contrastive_decoding": "gpt2-0.8-t0.5", "contrastive_search": "contrastive_k"}

Pairs = list[tuple[str, str]]  # the better one first


def clearly_better(by_prompt: dict[str, dict[str, float]]) -> Pairs:
    """Of systems that were scored on the same prompts."""
    pairs = []
    for one, other in permutations(by_prompt, 2):
        gaps = [by_prompt[one][prompt] - by_prompt[other][prompt] for prompt in by_prompt[one]]
        if np.mean(gaps) > 0 and ttest_1samp(gaps, 0).pvalue < 0.05:
            pairs.append((one, other))
    return pairs


def hanna(folder: Path) -> tuple[Pairs, dict[str, float]]:
    """The clear pairs, and the published MAUVE of each system."""
    scores = defaultdict(lambda: defaultdict(float))
    for rating in read_records(folder / "ratings.jsonl"):
        if rating["system"] != HUMAN:
            scores[rating["system"]][rating["prompt_id"]] += rating["score"]
    return clearly_better(scores), {}


def mauve(folder: Path) -> tuple[Pairs, dict[str, float]]:
    questions = json.loads((folder / "systems.json").read_bytes()).values()
    published = json.loads((folder / "published_metrics.json").read_bytes())["mauve"]
    pairs = [pair for pair in permutations(published, 2) if all(each[pair[0]] > each[pair[1]] for each in questions)]
    return pairs, published


def contrastive(folder: Path) -> tuple[Pairs, dict[str, float]]:
    wins = defaultdict(lambda: defaultdict(float))
    for rating in read_records(folder / "ratings.jsonl"):
        for side in "ab":
            wins[rating[side]][rating["prompt_id"]] += rating["winner"] == side
    by_file = json.loads((folder / "published_metrics.json").read_bytes())
    published = {}
    for system, mark in _CONTRASTIVE_FILES.items():
        of_domains = [entry for name, (entry,) in by_file.items() if mark in name and "mauve" in name]
        values = [entry.get("mauve_score") or float(entry["mauve_dict"]["mauve_mean"]) for entry in of_domains]
        published[system] = float(np.mean(values)) / 100
    return clearly_better(wins), published


SETS = {"mauve": mauve, "hanna": hanna, "contrastive": contrastive}


def study(out: Path, data: list[Result], texts: dict[str, dict[str, str]], keys: Sequence[str]) -> Result:
    """All studies of one set share a folder, so that each text is judged once."""
    systems = {}
    for number, (system, by_id) in enumerate(texts.items()):
        file = out.with_name(f"{out.name}-{number}.json")
        file.write_text(json.dumps([{"id": each["id"], "text": by_id[each["id"]]} for each in data]), encoding="utf-8")
        systems[system] = {"texts": str(file)}
    result = sparsetext.study({"data": data, "prompts": "all", "systems": systems}, out)
    rows = {row["name"]: row for row in result["rows"]}
    if result["true"]:
        rows[HUMAN] = result["true"]
    return {name: {key: row[key] for key in keys if key in row} for name, row in rows.items()}


def measure(lab: Lab, name: str) -> None:
    folder = lab.data / "judged" / name
    lab.folder.mkdir(parents=True, exist_ok=True)
    prompts = {}
    texts = defaultdict(dict)
    for record in read_records(folder / "texts.jsonl"):
        prompts[record["prompt_id"]] = record["prompt"]
        texts[record["system"]][record["prompt_id"]] = record["text"]
    references = texts.pop(HUMAN)

    # A study needs one set of prompts, and the systems of MAUVE's study have different ones.
    groups = defaultdict(dict)
    for system, by_id in texts.items():
        groups[tuple(sorted(by_id))][system] = by_id
    systems = {system: {} for system in texts}
    of_references = []
    for ids, group in groups.items():
        data = [{"id": id, "prompt": prompts[id]} for id in ids]
        with_references = [each | {"reference": references[each["id"]]} for each in data if each["id"] in references]
        scores = study(lab.folder / name, with_references, group, (*_OF_ONE_TEXT, *_AGAINST_REFERENCES))
        of_references.append(scores.pop(HUMAN)["quality"])
        if len(with_references) < len(data):
            of_all = study(lab.folder / name, data, group, _OF_ONE_TEXT)
            scores = {system: scores[system] | of_all[system] for system in group}
        systems |= scores

    pairs, published = SETS[name](folder)
    for system, value in published.items():
        systems[system]["mauve"] = value
    lab.keep(name, {"clear_pairs": pairs, "systems": systems, "quality_of_references": np.mean(of_references)})


if __name__ == "__main__":
    Lab.from_flags("human-agreement", __doc__, sizes=["small"]).each(measure, SETS)
