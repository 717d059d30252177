"""How a result was made: in a few words for captions, and as a paragraph for a paper."""

from collections.abc import Iterator, Mapping

from sparsetext.studies.report.labels import sole_model
from sparsetext.studies.report.wording import counted, listed, percent, shortened
from sparsetext.studies.result import Blocks, Generation, Result
from sparsetext.studies.statistics.verdict import SUPPORT_TOLERANCE


def context(result: Result) -> str:
    generation = result.generation
    if generation and result.kind != "evaluate":
        writer = f", written by {sole_model(result)}" if sole_model(result) else ""
        judge = f", judged by {shortened(generation.judge)}" if generation.judge else ""
        return _prompts(result, generation) + writer + judge
    return f"{_tokens(result, result.blocks)}, scored by {_models(result)}" if result.blocks else result.data


def method(result: Result) -> str:
    sentences = list(_scoring(result, result.blocks)) if result.blocks else []
    if result.generation:
        sentences += _generation(result, result.generation)
    sentences += _statistics(result)
    if result.revisions:
        revisions = {shortened(model): _short(revision) for model, revision in result.revisions.items()}
        sentences.append(f"Model revisions: {_pairs(revisions)}.")
    sentences.append(f"Versions: {_pairs(result.versions)}." if result.versions else "The result names no versions.")
    return " ".join(sentences)


def _scoring(result: Result, blocks: Blocks) -> Iterator[str]:
    yield f"We scored {_models(result)} on {_tokens(result, blocks)}, with the reference as context."
    if result.disagreement:
        yield "At each token we took the mean Kullback-Leibler divergence of the distributions from their mean, in nats."
        return
    yield "Each decoder's ε was its best on this text." if blocks.epsilon is None else f"ε was {blocks.epsilon:g}."
    if result.tuning:
        yield f"We tried {counted(len(result.sweep), 'setting')}, and show each family's best."
    if result.tuning and result.tuning.match_support:
        yield f"Each family was first brought to a mean support of {result.tuning.match_support:,g}."
    yield f"Supports count as equal if they are within {SUPPORT_TOLERANCE:.0%} of each other."
    if blocks.blocks > 1:
        yield f"Next-token metrics have 95% intervals from a {result.method} over {blocks.blocks:,} blocks."


def _generation(result: Result, generation: Generation) -> Iterator[str]:
    data_hash = f" (hash {generation.data_hash[:12]})" if generation.data_hash else ""
    yield f"We compared the texts of {counted(len(result.settings), 'setting')} on {_prompts(result, generation)}{data_hash}."
    if generation.prompts != generation.available_prompts:
        yield "They were drawn at random." if generation.order == "random" else "They were taken in the data's order."
    if generation.template:
        yield f"Prompts were made by the template {generation.template!r}."
    if examples := generation.examples:
        count = generation.shots or (len(examples) if isinstance(examples, list) else 0)
        source = f" of {shortened(examples)}" if isinstance(examples, str) else ""
        yield f"Each prompt began with {counted(count, 'worked example') if count else 'the worked examples'}{source}."
    if models := _models(result):
        prompt = result.samples[0].prompt if result.samples else None
        if generation.chat or generation.are_replies or (prompt and isinstance(prompt, list)):
            yield "Prompts went through the model's chat template."
        elif prompt:
            yield "Prompts were continued as plain text, with no chat template."
        length = f"at most {generation.max_new_tokens:,} tokens"
        if generation.stop:
            length += f", or up to {' or '.join(map(repr, generation.stop))}"
        samples = f"both speakers' turns, each of {length}"
        if not result.conversations:
            samples = f"{counted(generation.seeds, 'sample')} of {length}"
        yield f"For each decoder and prompt, {models} wrote {samples}, starting at seed {generation.seed}."
    if generation.dtype:
        yield f"Local models ran in {generation.dtype}."
    for setting in result.settings:
        if setting.server:
            yield f"{setting.name} was served by {setting.server}, and was sent {_pairs(setting.sent or {})}."
    if generation.check:
        yield f"Answers were checked by the rule {generation.check!r}."
    if generation.judge:
        yield f"The judge, a scoring model, was {shortened(generation.judge)}, read in nats for each UTF-8 byte."
    if generation.mauve:
        yield f"MAUVE used the features of {shortened(generation.mauve)}."
    if referee := generation.referee:
        yield f"The referee, an LLM judge, was {shortened(referee.model)}, asked in both orders: {referee.question!r}"


def _statistics(result: Result) -> Iterator[str]:
    keys = {key for setting in result.settings for key, score in setting.scores.items() if score.interval}
    if groups := {result.metrics[key].group for key in keys if not result.metrics[key].is_next_token}:
        shares = ", in Wilson's form for shares" if groups & {"task", "referee"} else ""
        yield f"Metrics of texts have 95% intervals from a jackknife over prompts with all their seeds{shares}."
    if result.verdict and (test := next(iter(result.verdict.tests.values()), None)):
        yield f"Differences from the best setting have {percent(test.confidence)} intervals."
    if result.comparisons:
        yield f"All differences are paired, and {result.comparisons:,} are from {result.baseline}."
        yield "Each table gives the level of its intervals, and any above 95% has Bonferroni's correction."
        yield "The variation between training runs is not included."
    if budget := result.equal_budget:
        how = "chosen on one half of the prompts and scored on the other"
        yield f"Families were compared by the best of {counted(budget.settings, 'setting')} each, {how}."
    for name, task in result.ratings.tasks.items() if result.ratings else ():
        answers = f"{counted(task.raters, 'rater')} gave {counted(task.answers, 'answer')} that count"
        yield f"In the {name} task, {answers}, without being told who wrote a text."


def _prompts(result: Result, generation: Generation) -> str:
    count, available = generation.prompts, generation.available_prompts or 0
    prompts = f"{count:,} of {available:,} prompts" if available > count else counted(count, "prompt")
    return f"{prompts} of {shortened(result.data)}"


def _tokens(result: Result, blocks: Blocks) -> str:
    return f"{blocks.tokens:,} tokens of {shortened(result.data)} in blocks of {blocks.block_size}"


def _models(result: Result) -> str:
    models = list(dict.fromkeys(shortened(setting.model) for setting in result.settings if setting.model))
    return listed(models) if models else ""


def _short(revision: str) -> str:
    kind, colon, digits = revision.rpartition(":")
    return kind + colon + digits[:12]


def _pairs(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name} {value}" for name, value in values.items())
