"""How a result was made, as a paragraph for a paper."""

from collections.abc import Mapping

from sparsetext.common.results import Comparison, Run, Scored, SelfPlay, is_tuning
from sparsetext.common.study_results import Study
from sparsetext.studies.report.supports import EQUAL
from sparsetext.studies.report.wording import counted, listed, shortened

_JACKKNIFE = "from a jackknife that leaves out one prompt with all its seeds, and are Wilson's for shares"


def study_method(result: Study) -> str:
    settings, referee, budget = result["settings"], result.get("referee"), result.get("equal_budget")
    stops = f", or up to {' or '.join(map(repr, settings['stop']))}" if settings["stop"] else ""
    models = list(dict.fromkeys(shortened(row["model"]) for row in result["rows"] if row.get("model")))
    served = [row for row in result["rows"] if "server" in row]
    return _joined(
        f"We compared {counted(len(result['rows']), 'system')} on {counted(result['prompts'], 'prompt')} of "
        f"{shortened(settings['data'])} (hash {result['data_hash'][:12]}).",
        settings.get("template") and f"Prompts were made by the template {settings['template']!r}.",
        _worked_examples(settings.get("examples"), settings.get("shots")),
        settings["chat"] and "Each prompt was a user's turn in the model's chat template.",
        models
        and f"For each decoder and prompt, {listed(models)} wrote {counted(settings['seeds'], 'sample')} of at most "
        f"{settings['max_new_tokens']:,} tokens{stops}.",
        settings.get("dtype") and f"Local models ran in {settings['dtype']}.",
        *(f"{row['name']} was served by {row['server']}, and was sent {_pairs(row['sent'])}." for row in served),
        result.get("check") and f"Answers were checked by the rule {result['check']!r}.",
        settings["judge"] and f"The judge was {shortened(settings['judge'])}, scored in nats for each UTF-8 byte.",
        settings["mauve"] and f"MAUVE used the features of {shortened(settings['mauve'])}.",
        referee and f"The referee was {shortened(referee['model'])}, asked in both orders: {referee['question']!r}",
        f"Intervals are 95%, {_JACKKNIFE}." if "leader" in result else "Intervals are 95%, from a jackknife.",
        result["comparisons"]
        and f"Differences from {result['baseline']} are paired by prompt, with Bonferroni's correction over all "
        f"{result['comparisons']:,} of them.",
        result.get("leader_tests")
        and "The leader was tested against every other row, with that correction over all pairs of rows.",
        budget
        and f"Families were compared by the best of {counted(budget['settings'], 'setting')} each, chosen on one half "
        "of the prompts and scored on the other.",
        *(
            f"In the {task} task, {counted(own['raters'], 'rater')} gave {counted(own['answers'], 'answer')} that "
            "count, without being told who wrote a text."
            for task, own in (result["ratings"]["tasks"] if "ratings" in result else {}).items()
        ),
        "The variation between training runs is not included.",
        result["revisions"]
        and f"Model revisions: {_pairs({shortened(name): _short(r) for name, r in result['revisions'].items()})}.",
        _versions(result.get("versions")),
    )


def _worked_examples(examples: object, shots: int | None) -> str:
    if not examples or shots == 0:
        return ""
    count = shots or (len(examples) if isinstance(examples, list) else None)
    source = f" of {shortened(examples)}" if isinstance(examples, str) else ""
    return f"Each prompt began with {counted(count, 'worked example') if count else 'the worked examples'}{source}."


def scored_method(run: Scored) -> str:
    tuning = run if is_tuning(run) else None
    text, generated, epsilon = tuning and tuning.get("text"), run.get("generated"), run.get("epsilon")
    return _joined(
        f"We scored {shortened(run['model'])} on {read_text(run)}, with the true text as context.",
        "Each decoder's ε was its best on this text." if epsilon is None else f"ε was {epsilon:g}.",
        tuning and f"We tried {counted(len(run['sweep']), 'setting')}, and show each family's best.",
        tuning
        and tuning["match_support"]
        and f"Each family was first brought to a mean support of {tuning['match_support']:,g}.",
        text
        and f"Each setting wrote at most {text['max_new_tokens']:,} tokens after each of "
        f"{counted(text['prompts'], 'prompt')}, with seed {text['seed']}.",
        text and text["judge"] and f"The judge was {shortened(text['judge'])}.",
        text and "The intervals of the texts' figures are 95%, from a jackknife over prompts.",
        generated
        and f"Each decoder wrote {generated['count']:,} {generated['kind']} of at most "
        f"{generated['max_new_tokens']:,} tokens, with seed {generated['seed']}.",
        f"The intervals of next-token figures are 95%, from a bootstrap over {run['blocks']:,} blocks, and "
        "differences are paired by block."
        if run["blocks"] > 1
        else "There are no intervals of next-token figures, as the text is a single block.",
        f"Supports count as equal if they are {EQUAL} of each other.",
        _versions(run.get("versions")),
    )


def comparison_method(result: Comparison) -> str:
    models = [f"{shortened(each['model'])} with {each['decoder']}" for each in result["models"]]
    return _joined(
        f"We scored {listed(models)} on {read_text(result)}, with the true text as context.",
        "At each token we took the mean Kullback-Leibler divergence of the decoders' distributions from their "
        "mean, in nats.",
        _versions(result.get("versions")),
    )


def self_play_method(result: SelfPlay) -> str:
    return _joined(
        f"{shortened(result['model'])} played both speakers of {counted(len(result['conversations']), 'conversation')} "
        f"from the opening lines of {shortened(result['data'])}.",
        f"An utterance had at most {result['max_new_tokens']:,} tokens, and the seed was {result['seed']}.",
        _versions(result.get("versions")),
    )


def read_text(run: Run) -> str:
    return f"{run['tokens']:,} tokens of {shortened(run['data'])} in blocks of {run['block_size']}"


def _versions(versions: Mapping[str, str] | None) -> str:
    return f"Versions: {_pairs(versions)}." if versions else "The result names no versions."


def _short(revision: str) -> str:
    kind, colon, digits = str(revision).rpartition(":")
    return kind + colon + digits[:12]


def _pairs(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name} {value}" for name, value in values.items())


def _joined(*sentences: object) -> str:
    """One whose condition failed is that condition's value."""
    return " ".join(str(sentence) for sentence in sentences if sentence)
