"""A user's Python file, with the modules that it imports from beside it, and the mistakes in such code."""

import ast
import builtins
import hashlib
import pickle
import sys
import sysconfig
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from sparsetext.common.cache import digest
from sparsetext.common.errors import InputError, first_line

_NEVER_BESIDE = {*sys.stdlib_module_names, "sparsetext"}
_LIBRARIES = Path(__file__).parents[1], Path(sysconfig.get_path("stdlib"))


class UserCode(Loader):
    """The files as they are now. They run as a package of their own, apart from other folders and earlier edits."""

    def __init__(self, file: Path) -> None:
        self._folder = file.parent
        self._main = file.stem.replace(".", "_")
        self._files: dict[str, Path] = {}  # by the module's name
        self._sources: dict[str, bytes] = {}
        self._read(self._main, file)
        hashes = {name: hashlib.sha256(source).hexdigest() for name, source in sorted(self._sources.items())}
        self.version = digest(hashes) if len(hashes) > 1 else hashes[self._main]
        self._package = f"sparsetext_user_{digest(file, self.version)[:16]}"

    def run(self) -> ModuleType:
        """Once for each version."""
        self.make_importable()
        return import_module(f"{self._package}.{self._main}")

    def make_importable(self) -> None:
        if self._package not in sys.modules:
            sys.modules[self._package] = module_from_spec(ModuleSpec(self._package, None, is_package=True))
            sys.meta_path.insert(0, self)

    def _read(self, name: str, file: Path) -> None:
        self._files[name] = file
        self._sources[name] = file.read_bytes()
        package = name.split(".") if file.name == "__init__.py" else name.split(".")[:-1]
        for parts in _imported(self._sources[name], package):
            for end in range(1, len(parts) + 1):
                other = ".".join(parts[:end])
                place = self._folder.joinpath(*parts[:end])
                for candidate in place / "__init__.py", place.with_suffix(".py"):
                    if other not in self._files and parts[0] not in _NEVER_BESIDE and candidate.is_file():
                        self._read(other, candidate)

    def _is_beside(self, name: str) -> bool:
        """A module, or a folder that holds one."""
        return any(f"{known}.".startswith(f"{name}.") for known in self._files)

    # Python's import system calls the rest.

    def find_spec(self, fullname: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        package, _, name = fullname.partition(".")
        if package != self._package or not self._is_beside(name):
            return None
        if name in self._files:
            return spec_from_file_location(fullname, self._files[name], loader=self)
        return ModuleSpec(fullname, None, is_package=True)

    def is_package(self, fullname: str) -> bool:
        return self._files[fullname.partition(".")[2]].name == "__init__.py"

    def exec_module(self, module: ModuleType) -> None:
        """From the bytes that were hashed. Python's own bytecode misses an edit within the same second."""
        name = module.__name__.partition(".")[2]
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        exec(compile(self._sources[name], self._files[name], "exec"), vars(module))

    def _import(
        self,
        name: str,
        globals: Mapping[str, object] | None = None,
        locals: Mapping[str, object] | None = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        """It stays with their functions, so it also serves an import that runs later."""
        top = name.partition(".")[0]
        is_namesake = (globals or {}).get("__name__") == f"{self._package}.{top}" and not (self._folder / top).is_dir()
        if level or top in _NEVER_BESIDE or is_namesake or not self._is_beside(top):  # entmax.py may import entmax
            return builtins.__import__(name, globals, locals, fromlist, level)
        return builtins.__import__(name, {"__package__": self._package}, locals, fromlist, 1)


def pickled_with_user_code(value: object) -> bytes:
    """For a process that we start. Users' files go along as they were read, so it needs no access to them."""
    import cloudpickle  # it comes with vLLM, and can take a function from a notebook

    loaded = [finder for finder in sys.meta_path if isinstance(finder, UserCode)]
    return pickle.dumps((loaded, cloudpickle.dumps(value)))


def unpickled_with_user_code(pickled: bytes) -> Any:
    loaded, value = pickle.loads(pickled)
    for code in loaded:
        code.make_importable()
    return pickle.loads(value)


def _imported(source: bytes, package: list[str]) -> Iterator[list[str]]:
    """The parts of each name that an import statement may ask for."""
    with suppress(SyntaxError, ValueError):  # it is reported when the file runs
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".") for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                start = package[: len(package) + 1 - node.level] if node.level else []
                module = node.module.split(".") if node.module else []
                yield from ([*start, *module, alias.name] for alias in node.names)


@contextmanager
def users_mistakes(what: str, advice: str = "") -> Iterator[None]:
    """An error within it becomes a short message, with the last line of the user's own that led to it."""
    try:
        yield
    except (Exception, SystemExit) as error:  # a script's argparse exits
        frames = traceback.extract_tb(error.__traceback__)
        cause = first_line(error)
        if isinstance(error, SyntaxError) and error.filename:
            frames.append(traceback.FrameSummary(error.filename, error.lineno, "", line=error.text))
            cause = error.msg
        lines = [f"\n  {each.filename}, line {each.lineno}: {each.line}" for each in frames if _is_users(each.filename)]
        message = f"{what}: {type(error).__name__}: {cause}. {advice}".rstrip()
        raise InputError(message + "".join(lines[-1:])) from error


def _is_users(filename: str) -> bool:
    file = Path(filename)
    is_installed = {"site-packages", "dist-packages"} & set(file.parts) or any(map(file.is_relative_to, _LIBRARIES))
    return not is_installed and not filename.startswith("<frozen")
