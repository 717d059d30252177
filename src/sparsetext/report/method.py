"""How a result was made, as a paragraph for a paper."""

from collections.abc import Mapping
from typing import Any

from sparsetext.report.supports import EQUAL
from sparsetext.report.wording import counted


def study_method(result: Mapping[str, Any]) -> str:
    settings, referee = result["settings"], result.get("referee")
    stops = f", or up to {' or '.join(map(repr, settings['stop']))}" if settings["stop"] else ""
    sent = {row["name"]: row for row in result["rows"] if "server" in row}
    return _joined(
        f"We compared {counted(len(result['rows']), 'system')} on {counted(result['prompts'], 'prompt')} of "
        f"{settings['data']} (hash {result['data_hash'][:12]}).",
        settings.get("template") and f"Prompts were made by the template {settings['template']!r}.",
        settings["chat"] and "Each prompt was a user's turn in the model's chat template.",
        any(row.get("model") for row in result["rows"])
        and f"Each model wrote {counted(settings['seeds'], 'sample')} for a prompt, of at most "
        f"{settings['max_new_tokens']:,} tokens{stops}.",
        *(f"{name} was served by {s['server']}, and sent {_pairs(s['sent'])}." for name, s in sent.items()),
        result.get("check") and f"Answers were checked by the rule {result['check']!r}.",
        settings["judge"] and f"The judge was {settings['judge']}, scored in nats for each UTF-8 byte.",
        settings["mauve"] and f"MAUVE used the features of {settings['mauve']}.",
        referee and f"The referee was {referee['model']}, asked in both orders: {referee['question']!r}",
        "Intervals are 95%, from a jackknife that leaves out one prompt with all its seeds.",
        result["comparisons"]
        and f"Differences from {result['baseline']} are paired by prompt, with Bonferroni's correction over all "
        f"{result['comparisons']:,} of them.",
        result.get("leader_tests")
        and "The leader was tested against every other row, with that correction over all pairs of rows.",
        "The variation between training runs is not included.",
        result["revisions"]
        and f"Model revisions: {_pairs({name: _short(r) for name, r in result['revisions'].items()})}.",
        _versions(result),
    )


def scored_method(run: Mapping[str, Any]) -> str:
    text, generated = run.get("text"), run.get("generated")
    return _joined(
        f"We scored {run['model']} on {read_text(run)}, with the true text as context.",
        f"ε was {run['epsilon']:g}."
        if run.get("epsilon") is not None
        else "Each decoder's ε was its best on this text.",
        run["kind"] == "tune" and f"We tried {counted(len(run['sweep']), 'setting')}, and show each family's best.",
        run.get("match_support") and f"Each family was first brought to a mean support of {run['match_support']:,g}.",
        text
        and f"Each setting wrote at most {text['max_new_tokens']:,} tokens after each of "
        f"{counted(text['prompts'], 'prompt')}, with seed {text['seed']}.",
        text and text["judge"] and f"The judge was {text['judge']}.",
        text and "The intervals of the texts' figures are 95%, from a jackknife over prompts.",
        generated
        and f"Each decoder wrote {generated['count']:,} {generated['kind']} of at most "
        f"{generated['max_new_tokens']:,} tokens, with seed {generated['seed']}.",
        f"The intervals of next-token figures are 95%, from a bootstrap over {run['blocks']:,} blocks, and "
        "differences are paired by block."
        if run["blocks"] > 1
        else "There are no intervals of next-token figures, as the text is a single block.",
        f"Supports count as equal if they are {EQUAL} of each other.",
        _versions(run),
    )


def comparison_method(result: Mapping[str, Any]) -> str:
    return _joined(
        f"Each model read {read_text(result)}, with the true text as context.",
        "At each token we took the mean Kullback-Leibler divergence of the decoders' distributions from their "
        "mean, in nats.",
        _versions(result),
    )


def self_play_method(result: Mapping[str, Any]) -> str:
    return _joined(
        f"{result['model']} played both speakers of {counted(len(result['conversations']), 'conversation')} from "
        f"the opening lines of {result['data']}.",
        f"An utterance had at most {result['max_new_tokens']:,} tokens, and the seed was {result['seed']}.",
        _versions(result),
    )


def read_text(run: Mapping[str, Any]) -> str:
    return f"{run['tokens']:,} tokens of {run['data']} in blocks of {run['block_size']}"


def _versions(result: Mapping[str, Any]) -> str:
    return f"Versions: {_pairs(result['versions'])}." if "versions" in result else "The result names no versions."


def _short(revision: str) -> str:
    kind, colon, digits = str(revision).rpartition(":")
    return kind + colon + digits[:12]


def _pairs(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {value}" for name, value in values.items())


def _joined(*sentences: Any) -> str:
    return " ".join(filter(None, sentences))
