"""The one builder of reports. It shows each part that a Result has, and computes no statistics."""

import math

from sparsetext.studies.metrics.cost import COST
from sparsetext.studies.metrics.quality import QUALITY_PARTS
from sparsetext.studies.report import supports
from sparsetext.studies.report.charts import by_temperature, metric_bars
from sparsetext.studies.report.content import Report, Section
from sparsetext.studies.report.families import add_equal_budget, open_at_equal_diversity
from sparsetext.studies.report.labels import Label, Look, Palette, Settings, labelled, row_of, sole_model, writer_of
from sparsetext.studies.report.ranking import Ranking
from sparsetext.studies.report.sections import add_ratings, differences_csv, metric_sections, scores_csv
from sparsetext.studies.report.supports import PERPLEXITY, SUPPORT, support
from sparsetext.studies.report.tables import Row, Table, column, metrics_table
from sparsetext.studies.report.wording import counted, listed, one_line, shortened
from sparsetext.studies.result import Disagreement, Generation, Result, Verdict
from sparsetext.studies.statistics.verdict import equal_support_group, is_equal_support

_TITLES = {
    "study": "A study of what systems write",
    "evaluate": "Decoders on {}",
    "tune": "The best setting of each family for {}",
    "compare": "Where models disagree",
    "self-play": "Self-play of {}",
}
_ENOUGH_PROMPTS = 30
_ENOUGH_BLOCKS = 10
_SHOWN_PASSAGES = 10
_PASSAGE_OPENING = 40
_DIVERGENCES = {
    "js": column("generalised JS", "Its mean, from 0 where the models agree to the log of their number.", ".3f"),
    "worst": column("at its worst token", "The same at the token where it is highest.", ".3f"),
}


def build_report(result: Result, palette: Palette | None = None) -> Report:
    palette = palette or Palette()
    settings = labelled(result, palette)
    title = _TITLES[result.kind].format(sole_model(result) or "several models")
    letters = [Row(label._replace(about=writer_of(setting, result)), []) for label, setting in settings.items()]
    letters.sort(key=lambda row: (len(row.label.key), row.label.key))
    note = "Where a table or a plot has no room for a name, its letter stands for it."
    key = Table("systems", "All settings and their letters", [], letters, note)
    report = Report(result, settings, palette, title, _context(result), key)

    if result.disagreement:
        _open_with_disagreement(report, result.disagreement)
    elif result.conversations:
        _open_with_conversations(report)
    else:
        verdict = result.verdict or Verdict()
        _open_with_verdict(report, verdict)
        if result.equal_diversity:
            open_at_equal_diversity(report, result.equal_diversity, _ranking(report, verdict))
        if result.equal_budget:
            add_equal_budget(report, result.equal_budget, _ranking(report, verdict))
        report.warnings += _limits(result)
        if result.ratings:
            add_ratings(report, result.ratings)
        if result.text_verdict and result.text_verdict.lead:
            ranking = Ranking(settings, result.metrics, result.text_verdict)
            answer = " ".join(ranking.answer())
            report.sections.append(Section("generated", "Generated text", notes=[answer], warnings=ranking.warnings()))
        report.sections += metric_sections(report)
        if result.timing:
            report.sections.append(_cost(report))
    if result.samples:
        report.texts = "tokens.html" if any(sample.shown_tokens for sample in result.samples) else "explorer.html"
    if result.metrics:
        report.spreadsheets["figures"] = scores_csv(result.metrics, report.with_reference)
    if result.baseline:
        report.spreadsheets["differences"] = differences_csv(result)
    return report


def _context(result: Result) -> str:
    model = sole_model(result)
    if (generation := result.generation) and result.kind != "evaluate":
        writer = f", written by {model}" if model else ""
        judge = f", judged by {shortened(generation.judge)}" if generation.judge else ""
        return prompts_of(result, generation) + writer + judge
    blocks = result.blocks
    if result.disagreement:
        model = model or listed([shortened(str(setting.model)) for setting in result.settings])
    data = shortened(result.data)
    text = f"{blocks.tokens:,} tokens of {data} in blocks of {blocks.block_size}" if blocks else data
    return f"{text}, scored by {model}" if model else text


def prompts_of(result: Result, generation: Generation) -> str:
    prompts = counted(generation.prompts, "prompt")
    if (generation.available_prompts or 0) > generation.prompts:
        prompts = f"{generation.prompts:,} of {generation.available_prompts:,} prompts"
    return f"{prompts} of {shortened(result.data)}"


def _open_with_verdict(report: Report, verdict: Verdict) -> None:
    result = report.result
    if verdict.lead in result.metrics:
        _open_with_ranking(report, _ranking(report, verdict))
    elif result.blocks:
        supports.open_at_unequal_supports(report)
    elif verdict.is_withheld:
        report.answer = [verdict.warnings[0].message]
    else:
        report.answer = ["No metric ranks these systems.", "Give the study references, answers, a referee or a `lead`."]
        report.warnings = [warning.message for warning in verdict.warnings]
    if result.blocks and not report.chart:
        report.chart = supports.against_support(report, supports.all_sweeps(result), PERPLEXITY)


def _ranking(report: Report, verdict: Verdict) -> Ranking:
    """Next-token metrics compare only at equal support, so settings with another are left out."""
    result = report.result
    target = result.tuning.match_support if result.tuning else None
    sizes = {setting.name: support(setting) for setting in result.settings if SUPPORT in setting.scores}
    is_by_token = result.metrics[str(verdict.lead)].is_next_token
    left_out = dict.fromkeys(result.tuning.unmatched if result.tuning else (), "unmatched")
    where = f" at a mean support of {target:,g}" if target else ""
    if is_by_token and not target and verdict.best in sizes:
        group = [name for name in sizes if is_equal_support(sizes[name], sizes[verdict.best])]
        if result.kind == "evaluate":
            group = equal_support_group(result.settings, str(result.baseline))
        left_out = {name: "other support" for name in sizes if name not in group}
        where = f" at a mean support of about {sizes[verdict.best]:,.0f}"
    if is_by_token:
        beside = [SUPPORT, PERPLEXITY]
    elif verdict.lead == "quality":
        beside = list(QUALITY_PARTS)
    else:
        beside = ["no_answer", "cut_off", "failed"] if "correct" in result.metrics else ["repetition", "self_bleu"]
    metrics = COST | result.metrics
    return Ranking(_timed(report), metrics, verdict, [*beside, "microseconds"], result.reference, where, left_out)


def _timed(report: Report) -> Settings:
    """The settings, with their times among their scores."""
    timed = {}
    for label, setting in report.settings.items():
        time = row_of(**dict(report.result.timing.get(setting.name, {})))
        timed[label] = setting.model_copy(update={"scores": time.scores | setting.scores})
    return timed


def _cost(report: Report) -> Section:
    note = "The times are medians, on the machine that wrote the samples."
    table = metrics_table("cost", "The decoder's own time", COST, _timed(report), note)
    return Section("cost", table.title, [table])


def _open_with_ranking(report: Report, ranking: Ranking) -> None:
    result = report.result
    report.answer = ranking.answer()
    report.warnings = ranking.warnings()
    report.table = ranking.table()
    report.chart = ranking.chart()
    left_out = [f"{each.name} at {support(each):,.1f}" for each in result.settings if each.name in ranking.left_out]
    if left_out:
        report.warnings.insert(0, f"Left out, for keeping another number of tokens: {listed(left_out)}.")
    if result.tuning and left_out and not result.tuning.match_support:
        spread = supports.about_spread(result.settings)
        report.answer.append(f"That does not rank the families: {spread}. To compare them, pass --match-support.")
        report.chart = None
    tried = [setting for setting in result.sweep if setting.seeds]
    if len(tried) > len(result.settings):
        chart = supports.against_support(report, supports.sweeps_of(tried), ranking.key)
        report.sections.append(Section("settings", "Every setting tried", charts=[chart]))
    if result.generation and result.generation.temperatures and (grid := by_temperature(ranking)):
        table, chart = grid
        cells = [cell for row in table.rows for cell in row.cells]
        if sum(bool(cell.value) for cell in cells) < 0.7 * len(cells):  # too sparse a grid to open with
            report.sections.append(Section("temperature", "By temperature", [table], [chart]))
        else:
            report.open_with(table, chart)


def _limits(result: Result) -> list[str]:
    limits = ["Each setting was chosen on this very text, so report it on other text."] if result.tuning else []
    if result.generation and result.kind != "evaluate":
        if result.generation.prompts < _ENOUGH_PROMPTS:
            limits.append(f"With only {counted(result.generation.prompts, 'prompt')}, the intervals may be too narrow.")
    elif result.blocks:
        if result.blocks.blocks == 1:
            limits.append("There are no intervals and no tests, as the text is a single block.")
        elif result.blocks.blocks < _ENOUGH_BLOCKS:
            limits.append(f"With only {result.blocks.blocks} blocks, the intervals may be too narrow. Score more text.")
        limits.append("Next-token metrics say how well a decoder predicts, and not how well it writes.")
    return limits


def _open_with_disagreement(report: Report, disagreement: Disagreement) -> None:
    models = report.result.settings
    js = disagreement.js
    share = f"{js / math.log(len(models)):.0%} of the most there can be"
    report.answer = [f"The {len(models)} models differ by a generalised JS of {js:.4f}, which is {share}."]
    report.warnings = ["This says how far they disagree, and not which is better. It has no interval."]
    if len({each.decoder for each in models}) > 1 and not sole_model(report.result):
        report.warnings.append("Their decoders differ too, and part of the disagreement comes from that.")
    passages = {}
    for number, passage in enumerate(disagreement.passages[:_SHOWN_PASSAGES], 1):
        line = one_line(passage.text)
        opening = line[:_PASSAGE_OPENING] + "…" if line[_PASSAGE_OPENING:] else line
        passages[Label(f"{number}. {opening}", look=Look(marker="o"))] = row_of(js=passage.js, worst=passage.worst.js)
    if passages:
        table = metrics_table("passages", "The most disputed passages", _DIVERGENCES, passages)
        note = "These are the most disputed passages. The line is the mean of the whole text."
        report.table = table._replace(heading="passage")
        report.chart = metric_bars("passages", passages, "js", _DIVERGENCES["js"], js, note)
        report.texts = "passages.html"


def _open_with_conversations(report: Report) -> None:
    result = report.result
    key = "mean_length"
    assert result.reference and result.generation
    aim = result.reference.value(key)
    most = max(setting.value(key) or 0 for setting in result.settings)
    longest = listed([setting.name for setting in result.settings if setting.value(key) == most])
    length = f"{most:.1f} utterances, against {aim:.1f} in the references"
    report.answer = [f"With {longest}, a conversation {'is longest, at' if result.settings[1:] else 'has'} {length}."]
    count = counted(result.generation.prompts, "conversation")
    report.warnings = [f"This rests on {count}, with no intervals. Nonsense never stalls, so read them."]
    report.table = metrics_table("self-play", "Self-play", result.metrics, report.with_reference)
    note = "This is the mean length of a conversation, and the line is that of the references."
    report.chart = metric_bars("self-play", report.settings, key, result.metrics[key], aim, note)
    report.texts = "conversations.html"
