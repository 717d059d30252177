"""Results of any size and with awkward names, from random numbers and no model."""

import html
import itertools
import json
from pathlib import Path

import numpy as np

from experiments.lab import RESULTS
from sparsetext.studies import result as parts
from sparsetext.studies.metrics.registry import all_metrics
from sparsetext.studies.metrics.task import pass_at_k
from sparsetext.studies.report.builder import build_report
from sparsetext.studies.report.page import TEMPLATES
from sparsetext.studies.result import REFERENCE, MetricInfo, Result, SettingResult
from sparsetext.studies.statistics.estimates import ALPHA, ratio
from sparsetext.studies.statistics.verdict import Candidate, decide, difference, lead_difference, score
from sparsetext.studies.upgrade import read_results
from tests.browser import HOSTILE

AWKWARD = "β τ=0.7", "模型甲", "模型乙", HOSTILE, "[50% _a_ & #b] \\input{x} ~^ é `q` -- Жук", "W" * 40 + "1" + "W" * 39
_MODELS = "meta-llama/Llama-3.1-8B-Instruct", "meta-llama/Llama-3.2-3B-Instruct", "mistralai/Mistral-7B-Instruct-v0.3"
_SETTINGS = "top-p:0.9", "top-p:0.95", "min-p:0.05", "min-p:0.1", "floormax:0.01", "eta:3e-4"
_WORDS = np.array("the a cat dog ran sat on under mat tree and then it was very late so they went home".split())  # noqa: SIM905
_TEXT = {
    **{"judge_distance": 0.2, "judge_gap": 0.15, "judge_nll": 0.8, "chrf": 25, "f1": 0.2, "self_bleu": 20},
    **{"seed_overlap": 0.3, "equal_distinct_1": 0.6, "equal_distinct_2": 0.8, "distinct_2": 0.7, "repetition": 0.02},
    **{"empty": 0.01, "ended": 0.7, "mean_words": 40, "sparsemax_score": 0.65, "js": 0.4, "epsilon_perplexity": 1500},
    **{"support_mean": 12_000, "coverage": 0.7, "accuracy": 0.4, "rep": 0.3, "wrep": 0.15},
}
_TASK = {
    "correct": 0.3,
    "majority": 0.35,
    "pass_at_2": 0.45,
    "no_answer": 0.05,
    "cut_off": 0.1,
    "referee_win_rate": 0.5,
    "rhymes": 2,
}
_REFEREE = {"pairs": 80, "wins": 30, "ties": 20, "losses": 29, "unread": 1, "words": 40.0, "baseline_words": 38.0}
_REFEREE |= {"orders_agree": 0.7, "first_chosen": 0.6, "longer_chosen": None}


def stored(name):
    """Real results, as they were saved. The study of 875cdeb has a judge and no verdict."""
    return json.loads((Path(__file__).parent / "stored" / f"{name}.json").read_text(encoding="utf-8"))


def committed(name):
    return json.loads((RESULTS / "small" / f"{name}.json").read_text(encoding="utf-8"))


def loaded(saved):
    (result,) = read_results([saved], "The test's result")
    return result


def report_of(stored):
    return build_report(loaded(stored))


def method_of(report):
    return " ".join(html.unescape(TEMPLATES.get_template("method.html").render(report=report)).split())


def long_rows(count):
    """Names of about 80 characters that differ in the middle, after a few in other scripts."""
    crossed = itertools.product(_MODELS, _SETTINGS, (0.7, 1, 1.5))
    rows = [(name, name, None, None) for name in AWKWARD]
    for model, setting, temperature in crossed:
        name = f"{model}, {setting.replace(':', ' p=')}, temperature {temperature}, the second run"
        rows.append((name, name, model, f"{setting}@{temperature}"))
    return rows[:count]


def grid_rows(settings=_SETTINGS):
    specs = ["greedy", *(f"{setting}@{temperature}" for setting in settings for temperature in (0.7, 1, 1.5))]
    return [(spec, spec.partition(":")[0], _MODELS[0], spec) for spec in specs]


def study(rows, prompts=40, seeds=2, task=False, values=None):
    """`values` sets the deciding metric of the first settings."""
    random = np.random.default_rng(0)
    sizes, lead = (_TASK | _TEXT, "correct") if task else (_TEXT, "judge_distance")
    known = {key: metric.info for key, metric in (dict(all_metrics()) | {"pass_at_2": pass_at_k(2)}).items()}
    known["rhymes"] = MetricInfo(label="rhymes", format=".3f", reading="A count.", better=1)
    metrics = {key: known[key].model_copy(update={"scale": "plain"}) for key in sizes}

    def estimate(mean):
        noise = random.normal(0, 0.15 * mean, prompts)
        return ratio(mean + noise - noise.mean())

    estimates = {
        name: {key: estimate(size * random.uniform(0.7, 1.3)) for key, size in sizes.items()} for name, *_ in rows
    }
    for by_key, value in zip(estimates.values(), values or (), strict=False):
        by_key[lead] = estimate(value)
    baseline, settings = rows[-1][0], []
    for name, system, model, decoder in rows:
        setting = (
            SettingResult.of_decoder(system, decoder, model) if decoder else SettingResult(name=name, system=system)
        )
        setting.name, setting.seeds = name, seeds
        setting.referee = parts.RefereeCounts(**_REFEREE) if task else None
        for key, one in estimates[name].items():
            setting.scores[key] = score(metrics[key], one)
            pair = metrics[key], one, estimates[baseline][key]
            if name != baseline:
                gap = lead_difference(*pair, len(rows)) if key == lead else difference(*pair, ALPHA / 100)
                setting.scores[key].difference = gap
        settings.append(setting)
    aims = "judge_nll", "self_bleu", "equal_distinct_2", "mean_words"
    aims = {key: score(metrics[key], estimate(_TEXT[key])) for key in aims}
    generation = {"prompts": prompts, "seeds": seeds, "max_new_tokens": 60, "stop": ["\n"], "distinct_words": 500}
    generation |= {"judge": "openai-community/gpt2-medium", "data_hash": "0" * 64}
    if task:
        generation |= {"temperatures": [0.7, 1, 1.5], "examples": [{}, {}], "dtype": "bfloat16"}
        generation["referee"] = {"model": _MODELS[1], "question": "Which is better?"}
    return Result(
        kind="study",
        data="corpora/" + "a_long_folder/" * 8 + "prompts.jsonl",
        settings=settings,
        reference=SettingResult(name=REFERENCE, system=REFERENCE, scores=aims),
        baseline=baseline,
        metrics=metrics,
        comparisons=100,
        verdict=decide(lead, metrics[lead], {name: Candidate(estimates[name][lead]) for name in estimates}, prompts),
        equal_budget=_budget(settings, metrics[lead], estimate, prompts) if task else None,
        generation=generation,
        samples=[_sample(random, *each, task) for each in itertools.product(settings, range(prompts), range(seeds))],
        revisions={_MODELS[0]: "f" * 40},
        versions={"sparsetext": "0.1.0"},
    )


def _budget(settings, metric, estimate, prompts):
    families, compared = [], {}
    for at, (name, members) in enumerate(itertools.groupby(settings, lambda setting: setting.system)):
        names = [member.name for member in members]
        steps = [estimate(0.3 + 0.02 * at - 0.05 / n) for n in range(1, len(names) + 1)]
        curve = [{"settings": n, "value": step.value, "interval": step.interval()} for n, step in enumerate(steps, 1)]
        families.append({"name": name, "family": name, "rows": names, "curve": curve})
        compared[name] = Candidate(steps[:3][-1])
    return parts.EqualBudget(settings=3, families=families, verdict=decide("correct", metric, compared, prompts))


def _sample(random, setting, prompt, seed, task):
    text = "" if prompt == 3 and seed == 0 else " ".join(random.choice(_WORDS, 40)) + f" marker{prompt}x{seed}"
    sample = {"system": setting.system, "decoder": setting.decoder, "id": f"p{prompt}", "seed": seed, "text": text}
    sample |= {
        "prompt": f"Question {prompt}: </script>{HOSTILE}",
        "reference": "what a person wrote",
        "ended": prompt != 5,
        "quality": None if task else seed / 4,
    }
    if task:
        sample |= {"right_answers": ["7"], "answer": "7" if prompt % 4 else "8", "correct": bool(prompt % 4)}
        sample["referee_outcome"] = (1, 0.5, 0, None)[prompt % 4]
        sample["failure"] = None if text else f"Refused: {HOSTILE}"
    return parts.SampleRecord(**sample)
