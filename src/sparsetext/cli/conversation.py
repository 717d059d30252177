"""The terminal side of `chat`."""

import sys
from contextlib import suppress

from rich.console import Console
from rich.text import Text

from sparsetext.common.errors import InputError
from sparsetext.common.terminal import logger, printable
from sparsetext.dialogue.chat import Chat
from sparsetext.studies.report.samples import SHADES, shade_of

_HELP = """/reset          forget the conversation
/persona TEXT   start again with this persona or system prompt
/decoder SPEC   change the decoder, such as /decoder top-p:0.9
/shade          colour tokens by the size of their support, or stop
/quit           leave, as Ctrl-D does. Ctrl-C stops a reply"""


class ChatTerminal:
    def __init__(self, chat: Chat, shade: bool) -> None:
        self.chat = chat
        self.shade = shade
        self.console = Console(soft_wrap=True)
        self.interactive = sys.stdin.isatty()

    def run(self) -> None:
        if self.interactive:
            with suppress(ImportError):
                import readline  # noqa: F401  # gives `input` history and editing

            logger.info("Decoding with %s. /help lists the commands, and Ctrl-D leaves.", self.chat.decoder.spec)
            self._legend()
        while (line := self._read()) is not None and line.lower() not in ("/quit", "/exit"):
            try:
                command, _, argument = line.partition(" ")
                if command.startswith("/") and command[1:].isalpha():
                    self._command(command, argument)
                elif line:
                    self._reply(line)
            except InputError as error:
                if not self.interactive:
                    raise
                logger.error("%s", error)

    def _read(self) -> str | None:
        try:
            return input("you> " if self.interactive else "").lstrip("\ufeff").strip()
        except UnicodeError as error:
            raise InputError("The input is not UTF-8 text. Convert it first.") from error
        except (EOFError, KeyboardInterrupt) as signal:
            if self.interactive:
                print()
            return "" if self.interactive and isinstance(signal, KeyboardInterrupt) else None

    def _command(self, name: str, argument: str) -> None:
        match name.lower():
            case "/reset":
                self.chat.reset()
                logger.info("The conversation is forgotten.")
            case "/persona" | "/system":
                self.chat.system = argument.strip()
                self.chat.reset()
                logger.info("A new conversation, %s.", "with this persona" if argument else "with no persona")
            case "/decoder":
                if argument:
                    self.chat.use(argument)
                logger.info("Decoding with %s.", self.chat.decoder.spec)
            case "/shade":
                self.shade = not self.shade
                self._legend()
            case "/help":
                logger.info(_HELP)
            case _:
                raise InputError(f"There is no command {name}. /help lists them.")

    def _legend(self) -> None:
        if self.shade and self.interactive:
            swatches = [Text(f" {shade.label} ", f"black on {shade.colour}") for shade in SHADES]
            self.console.print("Tokens to choose from:", *swatches)

    def _reply(self, line: str) -> None:
        def show(text: str, support: int) -> None:
            style = f"black on {shade_of(support).colour}" if self.shade else ""
            self.console.print(Text(printable(text), style), end="")

        if self.interactive:
            self.console.print(Text("model> ", "bold"), end="")
        try:
            self.chat.reply(line, show)
        except KeyboardInterrupt:
            if not self.interactive:
                raise
        finally:
            self.console.print()
