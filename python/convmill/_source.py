"""A model's file with its options: all that is needed to compile it for any shapes."""

import functools
import itertools
import json
import os
import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from convmill import _core
from convmill._errors import Error, UsageError

File = str | os.PathLike[str]
OPEN = -1


class DeclaredInput(TypedDict):
    """What the model says of an input. Its shape has OPEN for each extent that may vary."""

    name: str
    dtype: str | None
    shape: list[int] | None
    default_shape: list[int] | None


def read_model(model: File | bytes | bytearray | memoryview) -> tuple[bytes, _core.Blob]:
    """A name for the model's file, and its content."""
    if not isinstance(model, bytes | bytearray | memoryview):
        return os.fsencode(model), _core.Blob.read(os.fsencode(model))
    # TFLite has a mark, and ONNX starts with its field 1, the version.
    content = bytes(model)
    kind = b"tflite" if content[4:8] == b"TFL3" else b"onnx" if content[:1] == b"\x08" else b"relay"
    return b"model." + kind, _core.Blob(content)


class Source:
    """`options` are the command line's, by their flags; a list repeats its flag."""

    def __init__(
        self, model: File | bytes | bytearray | memoryview, options: Mapping[str, Any], *, opens_extents: bool = False
    ) -> None:
        self.given, self.content = read_model(model)
        self.is_for_gpu = str(options.get("target")).startswith("cuda")
        self._opens_extents = opens_extents
        self._options = {flag: value for flag, value in options.items() if value is not None}
        # Later compilations must find the same files, whatever the working folder is by then.
        self._folder = Path(os.fsdecode(self.given)).absolute().parent
        if isinstance(model, bytes | bytearray | memoryview):
            self._folder = self._own_folder
        self._path = self._folder / Path(os.fsdecode(self.given)).name
        if isinstance(self._options.get("params"), Mapping):
            self._options["params"] = _save_params(self._options["params"], self._own_folder)
        self._files: dict[str, Path] = {
            flag: Path(self._options.pop(flag)).absolute()
            for flag in ("params", "tuning", "accelerator")
            if flag in self._options
        }
        self._digests: dict[Path, str] = {}
        with self._plain_messages():
            declared: list[DeclaredInput] = json.loads(self._request(()).inputs(self.content))
        states = {pair.partition("=")[2] for pair in self._options.get("state", ())}
        self.inputs = [each for each in declared if each["name"] not in states]

    def compile(self, shapes: Sequence[str]) -> _core.Compiled:
        """`shapes` are further values of --input-shape."""
        with self._plain_messages():
            compiled = _core.Compiled(self._request(shapes), self.content)
        for file in [*self._files.values(), *(self._folder / os.fsdecode(name) for name in compiled.external_files())]:
            if self._digest(file) != _digest_of(file):
                raise UsageError(f"{file}: error: the file has changed since the model was read")
        return compiled

    def external_digests(self, names: Sequence[str]) -> dict[str, str]:
        """Of the files that hold the model's data, by their paths from its folder."""
        return {name: self._digest(self._folder / name) for name in names}

    def key(self, shapes: Sequence[str]) -> str:
        """All that decides the built model, bar its external files."""
        options = {**self._options, **{flag: self._digest(file) for flag, file in self._files.items()}}
        model = [self._path.name, self._content_digest, self._opens_extents]
        return json.dumps(["model", _this_machine(), _core.c_compiler(), model, options, shapes], default=str)

    @functools.cached_property
    def _content_digest(self) -> str:
        return self.content.digest()

    @functools.cached_property
    def _own_folder(self) -> Path:
        folder = Path(tempfile.mkdtemp())
        weakref.finalize(self, _remove, folder, os.getpid())
        return folder

    def _digest(self, file: Path) -> str:
        """As the file was when it was first needed."""
        if file not in self._digests:
            self._digests[file] = _digest_of(file)
        return self._digests[file]

    def _request(self, shapes: Sequence[str]) -> _core.Request:
        pairs = {**self._options, **self._files}.items()
        words: list[object] = []
        for flag, value in [*pairs, ("input-shape", list(shapes))]:
            for each in value if isinstance(value, list) else [value]:
                words += [f"--{flag}", each]
        return _core.Request([os.fsencode(str(word)) for word in [*words, "--", self._path]], self._opens_extents)

    @contextmanager
    def _plain_messages(self) -> Iterator[None]:
        """Errors name the model's file as the caller did."""
        try:
            yield
        except Error as error:
            message = str(error).replace(str(self._path), os.fsdecode(self.given))
            if "_own_folder" in vars(self):
                message = message.replace(f"{self._own_folder}{os.sep}", "")
            raise type(error)(message) from None


def _remove(folder: Path, owner: int) -> None:
    """A forked child leaves the folder to its parent."""
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _digest_of(file: Path) -> str:
    return _core.Blob.read(os.fsencode(file)).digest()


@functools.cache
def _this_machine() -> list[str]:
    """This build of convmill, and the processor, which decides what `native` is."""
    with open("/proc/cpuinfo") as lines:
        first = itertools.takewhile(str.strip, lines)
        processor = [line for line in first if line.startswith(("model name", "flags", "Features", "CPU part"))]
    return [_digest_of(Path(_core.__file__)), *processor]


def _save_params(params: Mapping[str, ArrayLike], folder: Path) -> Path:
    """np.savez would take a tensor named "file" for its own argument, and would write the time."""
    file = folder / "params.npz"
    with zipfile.ZipFile(file, "w") as archive:
        for key, array in params.items():
            with archive.open(zipfile.ZipInfo(f"{key}.npy"), "w") as member:
                np.save(member, array, allow_pickle=False)
    return file
