"""What a server is started with, and its limits. Nothing heavy is imported."""

from typing import Literal

from pydantic import NonNegativeInt

from sparsetext.common.errors import InputError
from sparsetext.common.settings import DEVICE_HELP, Count, Settings, setting

BODY_BYTES = 4 << 20
MOST_CHOICES = 128  # of one request: its prompts times n
MOST_STOPS, LONGEST_STOP = 16, 256
MOST_ALTERNATIVES = 20
MOST_ECHOED_SCORES = 2**20  # of one request: prompt tokens times n times (logprobs + 1)
MOST_TOOLS = 128
SCHEMA_BYTES = 64 << 10
DEFAULT_CONTEXT = 8192
KEY_VARIABLE = "SPARSETEXT_API_KEY"


class ServerSettings(Settings):
    api_key: str | None = setting(
        None, f"What clients must send. Default: ${KEY_VARIABLE}, or none.", "Access", metavar="KEY"
    )
    ignore_tools: bool = setting(False, "Answer requests that offer tools as if they offered none.", "Access")
    max_context: Count | None = setting(
        None, f"Tokens of a prompt and its answer. Default: the model's, up to {DEFAULT_CONTEXT}.", "Limits"
    )
    batch_size: Count = setting(16, "Choices that are written at a time. The cache grows with it.", "Limits")
    max_waiting: NonNegativeInt = setting(256, "Choices that may wait beyond those.", "Limits")
    dtype: Literal["float32", "bfloat16", "float16"] | None = setting(
        None, "Of the weights. Default: float32 on a CPU, and elsewhere the checkpoint's.", "Model"
    )
    device: str | None = setting(None, DEVICE_HELP, "Model")

    def model_post_init(self, context: object) -> None:
        if self.max_context == 1:
            raise InputError("--max-context must hold a prompt and a new token, so it is at least 2.")
        if (key := self.api_key) is not None and not (key and all("!" <= letter <= "~" for letter in key)):
            raise InputError("An API key must be ASCII letters, digits and signs, with no spaces, and not empty.")

    @property
    def places(self) -> int:
        """How many choices may be running or waiting."""
        return self.batch_size + self.max_waiting

    def context(self, of_the_model: int | None) -> int:
        if self.max_context is None:
            return min(of_the_model or DEFAULT_CONTEXT, DEFAULT_CONTEXT)
        if of_the_model and self.max_context > of_the_model:
            raise InputError(f"The model's context is {of_the_model:,} tokens. Lower --max-context to that or less.")
        return self.max_context
