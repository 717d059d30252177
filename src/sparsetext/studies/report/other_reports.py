"""What the reports of `compare` and `self-play` say."""

import math
from collections.abc import Sequence

from sparsetext.common.results import Comparison, SelfPlay
from sparsetext.metrics.catalogue import SELF_PLAY, Metric
from sparsetext.studies.report import topics
from sparsetext.studies.report.content import Bar, Bars, Report, Scale
from sparsetext.studies.report.entries import Entry, numbers_in
from sparsetext.studies.report.labels import HUMAN, Label, Look, Palette, key_of
from sparsetext.studies.report.method import comparison_method, read_text, self_play_method
from sparsetext.studies.report.tables import figures_table, key_table
from sparsetext.studies.report.wording import counted, listed, one_line, shortened

_SHOWN_PASSAGES, _OPENING = 10, 40
_DIVERGENCES = {
    "js": Metric(
        "generalised JS",
        ".3f",
        "The mean over the passage: 0 where the models agree, and the log of their number where they share no token.",
    ),
    "worst": Metric("at its worst token", ".3f", "The same, at the token where it is highest."),
}


def comparison_report(result: Comparison, palette: Palette | None = None) -> Report:
    palette, js, most = palette or Palette(), result["js"], math.log(len(result["models"]))
    models = [
        Label(
            shortened(f"{m['model']} with {m['decoder']}"),
            key_of(at),
            look=palette.look(_family(m["decoder"]), m["model"]),
        )
        for at, m in enumerate(result["models"])
    ]
    answer = [
        f"The {len(models)} models differ by a generalised JS of {js:.4f}, "
        f"which is {js / most:.0%} of the most there can be.",
    ]
    doubts = ["This says how far they disagree, and not which is better. It has no interval."]
    if len({m["decoder"] for m in result["models"]}) > 1 and len({m["model"] for m in result["models"]}) > 1:
        doubts.append("Their decoders differ too, and part of the disagreement comes from that.")
    passages = [
        Entry(
            Label(f"{number}. {_opening(p['text'])}", look=Look(marker="o")), {"js": p["js"], "worst": p["worst"]["js"]}
        )
        for number, p in enumerate(result["passages"][:_SHOWN_PASSAGES], 1)
    ]
    table = figures_table(
        _DIVERGENCES, passages, heading="passage", name="passages", title="The most disputed passages"
    )
    bars = [Bar(entry.label, entry.value("js")) for entry in passages]
    chart = Bars(
        "passages",
        "The most disputed passages. The line is the mean of the whole text.",
        Scale("generalised JS", rule=js),
        bars,
    )
    texts = "passages.html", {"passages": result["passages"], "labels": models}
    context = f"{read_text(result)}, scored by {listed([label.name for label in models])}"
    report = Report("Where models disagree", context, answer, doubts, method=comparison_method(result), texts=texts)
    report.key = key_table(models, "model")
    report.table, report.chart = (table, chart) if passages else (None, None)
    return report


def self_play_report(results: Sequence[SelfPlay], palette: Palette | None = None) -> Report:
    """Of one model on one set of conversations."""
    palette, first = palette or Palette(), results[0]
    entries = [
        Entry(Label(r["decoder"], key_of(at), look=palette.look(_family(r["decoder"]), r["decoder"])), numbers_in(r))
        for at, r in enumerate(results)
    ]
    ranked, true = sorted(entries, key=lambda entry: -entry.value("mean_length")), first["human"]["mean_length"]
    longest = [e.label.name for e in ranked if e.value("mean_length") == ranked[0].value("mean_length")]
    length = f"{ranked[0].value('mean_length'):.1f} utterances, against {true:.1f} in the human ones"
    answer = f"Conversations are longest with {listed(longest)}: {length}."
    answer = answer if entries[1:] else f"With {longest[0]}, a conversation has {length}."
    count = len(first["conversations"])
    doubt = f"This rests on {counted(count, 'conversation')}, with no intervals. Nonsense never stalls, so read them."
    everyone = [*entries, Entry(HUMAN, numbers_in(first["human"]))]
    table = figures_table(SELF_PLAY, everyone, name="self-play", title="Self-play")
    bars = [Bar(entry.label, entry.value("mean_length")) for entry in ranked]
    chart = Bars(
        "self-play",
        "The mean length of a conversation. The line is that of the human ones.",
        Scale("utterances", rule=true),
        bars,
    )
    model, data = shortened(first["model"]), shortened(first["data"])
    context = f"{counted(count, 'opening line')} of {data}, continued by {model}"
    report = Report(f"Self-play of {model}", context, [answer], [doubt], table, chart, method=self_play_method(first))
    report.key = key_table([entry.label for entry in entries], "decoder")
    report.spreadsheets["figures"] = topics.with_bounds(
        SELF_PLAY, entries, decoder=[result["decoder"] for result in results]
    )
    report.texts = "conversations.html", results
    return report


def _family(spec: str) -> str:
    return spec.partition("@")[0].partition(":")[0]


def _opening(text: str) -> str:
    line = one_line(text)
    return line if len(line) <= _OPENING else line[:_OPENING] + "…"
