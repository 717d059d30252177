"""The two ways a job fails without it being a bug."""


class InputError(ValueError):
    """Something the caller supplied cannot be used. The message names the cause and the fix."""


class TrainingStopped(RuntimeError):
    """Training could not go on. The message says why, and which checkpoint to resume from."""


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to stand inside a sentence of ours."""
    return str(error).strip().partition("\n")[0].rstrip(".")
