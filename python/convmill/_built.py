"""Built code with its weights, in the cache or in a file of the user's."""

import json
import os
import platform
import tempfile
import weakref
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from convmill import _core
from convmill._errors import ModelError, ToolError, UsageError
from convmill._source import File, Source

FILE_FORMAT = 1

# Whatever is loaded, by its digest. So the shapes of one model share their weights where the layouts agree.
_loaded: weakref.WeakValueDictionary[str, _core.Blob] = weakref.WeakValueDictionary()


@dataclass
class Built:
    """A shared object for one set of shapes, and the weights that it takes."""

    description: dict[str, Any]
    digests: list[str]
    blobs: list[_core.Blob]
    """The code, and then the weights."""

    @classmethod
    def of(cls, description: dict[str, Any], code: _core.Blob, weights: list[_core.Array]) -> "Built":
        """Empties `weights` as it goes, so that no more than one of them is in memory twice."""
        built = cls(description, [], [])
        while weights or not built.blobs:
            blob = weights.pop(0).aligned() if built.blobs else code
            built.digests.append(blob.digest())
            built.blobs.append(_loaded.setdefault(built.digests[-1], blob))
        return built

    @classmethod
    def from_cache(cls, source: Source, key: str) -> "Built | None":
        cache = _core.Cache()
        entry = cache.get(key)
        if entry is None:
            return None
        description, digests, files = json.loads(bytes(entry))
        if source.external_digests(list(files)) != files:
            return None
        blobs = []
        for digest in digests:
            blob = _loaded.get(digest) or cache.get(digest)
            if blob is None:
                return None
            blobs.append(_loaded.setdefault(digest, blob))
        return cls(description, digests, blobs)

    def to_cache(self, key: str, files: dict[str, str]) -> None:
        """`files` has the digest of each external file."""
        cache = _core.Cache()
        for digest, blob in zip(self.digests, self.blobs, strict=True):
            if cache.get(digest) is None:
                cache.put(digest, blob)
        cache.put(key, _core.Blob(json.dumps([self.description, self.digests, files]).encode()))
        cache.trim()


def write_built(file: File, all_built: Sequence[Built]) -> None:
    """A zip archive of index.json and each blob. It appears whole or not at all."""
    blobs = {digest: blob for built in all_built for digest, blob in zip(built.digests, built.blobs, strict=True)}
    index = {
        "convmill_built_format": FILE_FORMAT,
        "machine": platform.machine(),
        "shapes": [{**built.description, "members": built.digests} for built in all_built],
    }
    path = Path(file).resolve()
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            with zipfile.ZipFile(Path(folder, "draft"), "w") as archive:
                archive.writestr(zipfile.ZipInfo("index.json"), json.dumps(index))
                for digest, blob in blobs.items():
                    archive.writestr(zipfile.ZipInfo(digest), bytes(blob))
            Path(folder, "draft").replace(path)
    except OSError as error:
        raise UsageError(f"{os.fspath(file)}: error: cannot write the file: {error.strerror}") from None


def read_built(file: File) -> list[Built]:
    where = os.fspath(file)
    try:
        with zipfile.ZipFile(file) as archive:
            index = json.loads(archive.read("index.json"))
            if (found := index["convmill_built_format"]) != FILE_FORMAT:
                raise ModelError(
                    f"{where}: error: the file has format {found}, and this release reads format {FILE_FORMAT}\n"
                    "  hint: upgrade convmill"
                )
            if index["machine"] != platform.machine():
                raise ToolError(f"{where}: error: it was built for {index['machine']}, not for {platform.machine()}")
            names = {name for shapes in index["shapes"] for name in shapes["members"]}
            blobs = {name: _core.Blob(archive.read(name)) for name in names}
            return [Built(each, each["members"], [blobs[name] for name in each["members"]]) for each in index["shapes"]]
    except ModelError:
        raise
    except OSError as error:
        raise UsageError(f"{where}: error: cannot read the file: {error.strerror}") from None
    except (zipfile.BadZipFile, EOFError, KeyError, NotImplementedError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(
            f"{where}: error: the file is damaged, or is not one that `save_built` wrote ({error})"
        ) from None
