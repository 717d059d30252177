"""The commands that generate text."""

from itertools import count
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import sparsetext
from sparsetext.cli import options as o
from sparsetext.cli import output
from sparsetext.cli.measuring import deliver
from sparsetext.cli.options import with_flags
from sparsetext.common.errors import InputError
from sparsetext.common.results import Sample
from sparsetext.common.terminal import logger
from sparsetext.data.settings_file import unescaped
from sparsetext.decoding import from_file
from sparsetext.dialogue.settings import SelfPlaySettings
from sparsetext.generation.settings import GenerateSettings
from sparsetext.studies.report.files import check_page_path
from sparsetext.studies.settings import InspectSettings


@with_flags(GenerateSettings)
def generate(
    model: o.Model,
    prompt: Annotated[list[str] | None, Option(help="The text to continue. Repeatable.", metavar="TEXT")] = None,
    prompts: Annotated[Path | None, Option(help="One prompt per line, or records.", metavar="FILE")] = None,
    decoder: o.OneDecoder = None,
    json: o.Json = False,
    encoding: o.Encoding = "utf-8",
    text_column: o.TextColumn = None,
    **flags: Any,
) -> None:
    """Continue prompts, sampling exactly the decoder's distribution."""
    if bool(prompt) == bool(prompts):
        raise InputError("Give either --prompt TEXT or --prompts FILE.")
    flags = unescaped(flags)
    settings = GenerateSettings(**flags)
    from sparsetext.data.prompts import as_prompts, read_prompts

    asked = read_prompts(prompts, encoding, text_column) if prompts else as_prompts(prompt)
    as_turns = settings.chat or bool(settings.system)
    total = len(asked) * settings.samples
    streams = total == 1 and not json
    numbers = count(1)
    # Held back until the model has loaded and accepted it.
    unshown = [asked[0].content] if isinstance(asked[0].content, str) and not as_turns else []

    def show_text(text: str) -> None:
        output.say((unshown.pop() if unshown else "") + text, end="")

    def show_sample(sample: Sample) -> None:
        if json:
            output.print_json([sample])
        elif streams:
            output.say("")
        else:
            given = sample["prompt"]
            output.heading(f"{next(numbers)} of {total}" + (f", id {sample['id']}" if "id" in sample else ""))
            opening = given if isinstance(given, str) else given[-1]["content"]
            separator = "" if isinstance(given, str) and not as_turns else "\n"
            output.say(opening + separator + sample["text"])

    flags |= {"on_text": show_text if streams else None, "on_sample": show_sample}
    results = sparsetext.generate(model, asked, decoder=from_file.decoder(decoder), **flags)
    if json:
        return
    sizes = [size for result in results for size in result["support"]]
    logger.info("[%s, mean support %s]", results[0]["decoder"], f"{sum(sizes) / len(sizes):,.0f}")


@with_flags(InspectSettings)
def inspect(
    model: o.Model,
    prompt: Annotated[list[str], Option(help="The text to continue.", metavar="TEXT", show_default=False)],
    decoders: o.Decoders = None,
    json: o.Json = False,
    **flags: Any,
) -> None:
    """Show which tokens each decoder keeps, step by step and side by side."""
    InspectSettings(**flags)
    result = sparsetext.inspect(model, prompt, decoders=from_file.decoders(decoders), **flags)
    if json:
        output.print_json([result])
    else:
        output.show_inspection(result)


def chat(
    model: o.Model,
    system: Annotated[
        list[str] | None, Option("--system", "--persona", help="A system prompt or persona. Repeat it for more lines.")
    ] = None,
    decoder: o.OneDecoder = None,
    shade: Annotated[bool, Option("--shade", help="Colour each token by the size of its support.")] = False,
    max_new_tokens: o.MaxNewTokens = 200,
    seed: o.Seed = None,
    device: o.Device = None,
) -> None:
    """Talk with a model. Type /help for the commands."""
    from sparsetext.cli.conversation import ChatTerminal
    from sparsetext.dialogue.chat import Chat

    chosen = from_file.decoder(decoder)
    ChatTerminal(Chat(model, " ".join(system or ()), chosen, max_new_tokens, seed, device), shade).run()


@with_flags(SelfPlaySettings)
def self_play(
    model: o.Model,
    data: o.Data,
    decoders: o.Decoders = None,
    report: o.Report = None,
    json: o.Json = False,
    **flags: Any,
) -> None:
    """Let a model talk to itself with two personas."""
    check_page_path(report)
    plays = sparsetext.self_play(model, o.locations(data), decoders=from_file.decoders(decoders), **flags)
    from sparsetext.studies.upgrade import read_results

    (result,) = read_results([dict(play) for play in plays], "Self-play")
    deliver(result, json, report, lines=plays)
