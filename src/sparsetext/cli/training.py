"""The commands that write a model."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import sparsetext
from sparsetext.cli import options as o
from sparsetext.cli.options import with_flags
from sparsetext.cli.output import heading, print_json, say, show_table
from sparsetext.common.errors import InputError
from sparsetext.common.folders import check_unused
from sparsetext.common.terminal import logger
from sparsetext.common.training_results import ModelSummary
from sparsetext.data.corpus import Corpus
from sparsetext.data.reading import ReadOptions
from sparsetext.data.settings_file import read_settings, unescaped
from sparsetext.decoding import from_file
from sparsetext.studies.report import tables
from sparsetext.training.settings import CalibrateSettings, TrainSettings


@with_flags(TrainSettings, over_a_file=True)
def train(
    model: Annotated[str | None, Argument(help="A hub name or a model folder.", show_default=False)] = None,
    data: Annotated[list[str] | None, Option(help=o.escaped(o.DATA_HELP), metavar="FILE")] = None,
    out: Annotated[Path | None, Option(help="A new or empty folder for the model.", metavar="DIR")] = None,
    config: Annotated[Path | None, Option(help="Any of these settings. Flags win.", metavar="FILE.yaml")] = None,
    **flags: Any,
) -> None:
    """Fine-tune a causal model with the entmax or floormax loss."""
    given = {"model": model, "data": data, "out": out, **unescaped(flags)}
    settings = read_settings(config) if config else {}
    if flags["epochs"] is not None or flags["max_steps"] is not None:
        settings.update(epochs=None, max_steps=None)
    settings.update({name: value for name, value in given.items() if value not in (None, [])})
    for name, shown in (("model", "MODEL"), ("data", "--data"), ("out", "--out")):
        if name not in settings:
            raise InputError(f"Missing {shown}. Try: sparsetext train distilbert/distilgpt2 --data FILE --out DIR")
    for name in settings.keys() & {"data", "eval_data"}:
        settings[name] = o.locations(settings[name] if isinstance(settings[name], list) else [settings[name]])
    model, data, folder = (settings.pop(name) for name in ("model", "data", "out"))
    out = Path(str(folder))
    TrainSettings(**settings)
    try:
        summary = sparsetext.train(str(model), data, out, **settings)
    except KeyboardInterrupt as interruption:
        logger.warning("%s", interruption)
        raise typer.Exit(130) from None
    _tell(summary, out)


@with_flags(CalibrateSettings)
def calibrate(model: o.Model, data: o.Data, out: o.Out, **flags: Any) -> None:
    """Make a model sparse with no training, by fitting its temperature."""
    flags = unescaped(flags)
    CalibrateSettings(out=out, **flags)
    check_unused(out)
    _tell(sparsetext.calibrate(model, o.locations(data), out=out, **flags), out)


def merge(adapter: Annotated[str, Argument(help="The folder of a run with --lora-rank.")], out: o.Out) -> None:
    """Fold a LoRA adapter into its base model."""
    from sparsetext.training.publish import merge

    merge(adapter, out)
    say(f"Wrote {out}.")


def reset_decoder(model: Annotated[Path, Argument(help="A model folder that `tune --save` changed.")]) -> None:
    """Undo `tune --save`."""
    from sparsetext.models.saved_decoder import reset_decoder

    reset_decoder(model.expanduser())
    say(f"{model} writes as it did before it was tuned.")


def discriminators(
    model: o.Model,
    data: o.Data,
    out: Annotated[Path, Option(help="A new folder, or an unfinished one to go on with.", metavar="DIR")],
    decoder: o.OneDecoder = None,
    pairs: Annotated[int, Option(help="The most prompts to take from the data. The work grows with them.")] = 1000,
    entailment: Annotated[
        str | None, Option(help="Add this pretrained inference model as a scorer.", metavar="MODEL")
    ] = None,
    seed: Annotated[int, Option(help="Makes the result repeat.")] = 0,
    json: o.Json = False,
    device: o.Device = None,
    encoding: o.Encoding = "utf-8",
    text_column: o.TextColumn = None,
    split: o.Split = None,
) -> None:
    """Train small scorers that guide a search away from dull text."""
    from sparsetext.models.loading import LanguageModel
    from sparsetext.training.discriminators import train_discriminators

    corpus = Corpus(o.locations(data), ReadOptions(encoding, text_column, split))
    source = LanguageModel(model, device)
    chosen = from_file.decoder(decoder)
    summary = train_discriminators(source, corpus, out.expanduser(), chosen, pairs, entailment, seed)
    if json:
        print_json([summary])
        return
    heading(f"On {summary['held_out_pairs']:,} held-out pairs of {summary['pairs']:,}; chance is 0.5")
    show_table(tables.scorers(summary))
    flags = ["--discriminators", str(out), *(["--decoder", decoder] if decoder else [])]
    say(f"Next: sparsetext generate {shlex.join([model, *flags])} --prompt 'Once upon a time'")


def _tell(summary: ModelSummary, out: Path) -> None:
    from sparsetext.training.publish import settings_in_words

    metrics = summary["metrics"]
    model = shlex.quote(str(out))
    text = "held-out text" if summary["metrics_are_held_out"] else "its own data"
    writing = f" It writes with {summary['decoder']}." if "decoder" in summary else ""
    say(
        f"Wrote {out}: {summary['distribution']} at {settings_in_words(summary)}. On {text}, mean support is "
        f"{metrics['support_mean']:,.0f} and coverage {metrics['coverage']:.1%}.{writing}\n"
        f"Next: sparsetext generate {model} --prompt 'Once upon a time'\n"
        "To choose its decoder by what it writes:\n"
        f"      sparsetext tune {model} --data VALIDATION --metric quality --save"
    )
