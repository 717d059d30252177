"""The commands that generate text."""

from pathlib import Path
from typing import Annotated

from typer import Option

import sparsetext
from sparsetext.cli import options as o
from sparsetext.cli import output
from sparsetext.cli.measuring import deliver
from sparsetext.common.errors import InputError
from sparsetext.common.terminal import logger
from sparsetext.data.prompts import read_prompts
from sparsetext.report.files import check_page_path


def generate(
    model: o.Model,
    prompt: Annotated[list[str] | None, Option(help="The text to continue. Repeatable.", metavar="TEXT")] = None,
    prompts: Annotated[Path | None, Option(help="One prompt per line, or records.", metavar="FILE")] = None,
    decoder: o.OneDecoder = None,
    max_new_tokens: o.MaxNewTokens = 100,
    samples: Annotated[int, Option(help="Continuations per prompt.")] = 1,
    seed: o.Seed = None,
    chat: Annotated[bool, Option("--chat", help="Treat each prompt as a user's turn.")] = False,
    json: o.Json = False,
    batch_size: o.BatchSize = 16,
    device: o.Device = None,
    encoding: o.Encoding = "utf-8",
    text_column: o.TextColumn = None,
) -> None:
    """Continue prompts, sampling exactly the decoder's distribution."""
    if bool(prompt) == bool(prompts):
        raise InputError("Give either --prompt TEXT or --prompts FILE.")
    texts = read_prompts(prompts, encoding, text_column) if prompts else prompt or []
    streams = len(texts) == samples == 1 and not json
    unshown = [] if chat else texts[:1]  # held back until the model has loaded and accepted it

    def show(text: str) -> None:
        output.say((unshown.pop() if unshown else "") + text, end="")

    results = sparsetext.generate(
        model,
        texts,
        decoder=decoder,
        max_new_tokens=max_new_tokens,
        samples=samples,
        seed=seed,
        chat=chat,
        batch_size=batch_size,
        device=device,
        on_text=show if streams else None,
    )
    if json:
        output.print_json(results)
        return
    if streams:
        output.say("")
    for number, result in enumerate(() if streams else results, 1):
        output.heading(f"{number} of {len(results)}")
        output.say(result["prompt"] + ("\n" if chat else "") + result["text"])
    sizes = [size for result in results for size in result["support"]]
    logger.info("[%s, mean support %s]", results[0]["decoder"], f"{sum(sizes) / len(sizes):,.0f}")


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
    from sparsetext.cli.conversation import Conversation
    from sparsetext.dialogue.chat import Chat

    Conversation(Chat(model, " ".join(system or ()), decoder, max_new_tokens, seed, device), shade).run()


def self_play(
    model: o.Model,
    data: o.Data,
    decoders: o.Decoders = None,
    conversations: Annotated[int, Option(help="How many, each from a real opening line.")] = 20,
    max_new_tokens: o.MaxNewTokens = 40,
    seed: Annotated[int, Option(help="Makes the conversations repeat.")] = 0,
    report: o.Report = None,
    json: o.Json = False,
    batch_size: o.BatchSize = 16,
    device: o.Device = None,
    encoding: o.Encoding = "utf-8",
    split: o.Split = None,
) -> None:
    """Let a model talk to itself with two personas."""
    check_page_path(report)
    results = sparsetext.self_play(
        model,
        o.locations(data),
        decoders=decoders,
        conversations=conversations,
        max_new_tokens=max_new_tokens,
        seed=seed,
        batch_size=batch_size,
        encoding=encoding,
        split=split,
        device=device,
    )
    deliver(results, json, report, lambda: output.show_self_play(results))
