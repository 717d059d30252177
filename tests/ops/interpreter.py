"""Triton's interpreter for the length of one test."""

from contextlib import contextmanager
from dataclasses import replace
from functools import cache

import numpy as np
import pytest


@contextmanager
def interpreted_kernels():
    """TRITON_INTERPRET acts when a kernel is defined, and PyTorch may have imported Triton's own long before.

    So the kernels are swapped for interpreted twins instead, and swapped back.
    """
    import triton
    from triton.runtime import interpreter

    from sparsetext.ops.backends import cuda
    from sparsetext.ops.backends.cuda import entmax, floormax, kernels, tiles

    with pytest.MonkeyPatch.context() as patch, np.errstate(all="ignore"):
        patch.setenv("TRITON_INTERPRET", "1")
        for module in (triton.language, kernels, entmax, floormax, tiles):
            for name, value in list(vars(module).items()):
                if isinstance(value, triton.JITFunction):
                    patch.setattr(module, name, _twin(value.fn))
        # Every inner call would patch the language again, which takes most of the time and is never undone.
        patch.setattr(interpreter.InterpretedFunction, "__call__", lambda self, *a, **k: self.rewrite()(*a, **k))
        patch_language = interpreter._patch_lang
        patch.setattr(interpreter, "_patch_lang", lambda kernel: patch_language(_SeesTheWholeLanguage(triton.language)))
        # Outside its debug mode it would look for overflows and throw the answer away.
        builder = interpreter.interpreter_builder
        patch.setattr(builder, "options", replace(builder.options, sanitize_overflow=builder.options.debug))
        # The interpreter's time goes by programs rather than by logits.
        patch.setattr(cuda, "MIN_TILE", 8 * cuda.LANES)
        yield


class _SeesTheWholeLanguage:
    """The interpreter patches the modules that a kernel's globals name. Triton's own functions name `core`."""

    def __init__(self, language):
        self.__globals__ = {"language": language, "core": language.core}


@cache
def _twin(function):
    from triton.runtime.interpreter import InterpretedFunction

    return InterpretedFunction(function)
