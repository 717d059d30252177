"""Decoders of one model, measured by what they write."""

from collections.abc import Sequence
from typing import cast

from sparsetext.common import ranks
from sparsetext.common.results import TextFigures, TextTuning
from sparsetext.common.terminal import progress
from sparsetext.data.cases import Case
from sparsetext.decoding.decoders import Decoder
from sparsetext.evaluation.judge import Judge
from sparsetext.evaluation.writing import CaseWriter
from sparsetext.metrics.reported import with_intervals
from sparsetext.metrics.text_figures import Text, judge_figures, text_figures

_SHOWN = 3


def measure_by_text(
    writer: CaseWriter, judge: Judge | None, decoders: Sequence[Decoder], cases: Sequence[Case], seed: int
) -> tuple[dict[Decoder, TextFigures], TextTuning]:
    mine = decoders[ranks.rank() :: ranks.count()]
    with progress("Generating", len(mine) * len(cases)) as advance:
        own = [[text for ((text, _),) in writer.write(decoder, cases, [seed], advance)] for decoder in mine]
    shares = ranks.gather(own)
    written = [shares[index % len(shares)][index // len(shares)] for index in range(len(decoders))]
    rows = [[[text] for text in texts] for texts in ([Text(case.reference, case.is_whole) for case in cases], *written)]
    references = [case.reference for case in cases]
    figures = [text_figures(texts, references if number else None) for number, texts in enumerate(rows)]
    if judge:
        nats = []
        with progress("Judging", len(cases)) as advance:
            for number, case in enumerate(cases):
                nats.append(judge.nats(case, [texts[number][0].text for texts in rows]))
                advance()
        by_row = [[[value] for value in column] for column in zip(*nats, strict=True)]
        figures = [judged | rest for judged, rest in zip(judge_figures(rows, by_row), figures, strict=True)]
    true, *others = (cast(TextFigures, with_intervals(estimates)) for estimates in figures)
    return dict(zip(decoders, others, strict=True)), {
        "prompts": len(cases),
        "max_new_tokens": writer.max_new_tokens,
        "seed": seed,
        "judge": judge.source.name if judge else None,
        "true": true,
        "samples": {d.spec: [each.text for each in texts[:_SHOWN]] for d, texts in zip(decoders, written, strict=True)},
    }
