"""Notes the files that a run writes, and the programs that it starts. Neither can be taken back."""

from __future__ import annotations

import os
import sys
import sysconfig
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any

from tfdebug_ext.runtime.graphs.hook_file import WRAPPER_FILE
from tfdebug_ext.runtime.record.hooks import Hooks

MAX_FILES = 1_000
_CHECK = "the files that the cell writes"
_TF = "tensorflow.python"
_OPENERS = ("builtins:open", "io:open", "IPython.core.interactiveshell:io_open")
_OPENING_CLASSES = (f"{_TF}.lib.io.file_io:FileIO", "h5py:File")
_WRITERS = (
    *("os:remove", "os:unlink"),
    *("tensorflow:io.write_file", "tensorflow:summary.create_file_writer"),
    "tensorflow:io.gfile.remove",
)
_MOVERS = ("os:rename", "os:replace", "tensorflow:io.gfile.rename")
_STANDARD = sysconfig.get_path("stdlib")
_OURS = str(Path(__file__).parents[2])


class FileWatcher:
    def __init__(self, before_effect: Callable[[str], None] = lambda effect: None) -> None:
        self._before_effect = before_effect
        self._existed: dict[str, bool] = {}
        self._databases: dict[str, object] = {}
        self._programs: list[str] = []
        self._new_models: dict[str, bool] = {}
        """The folders of SavedModels that were not there before, and whether each was loaded."""

    def install(self, hooks: Hooks) -> None:
        observe = partial(hooks.observe, check=_CHECK)
        for target in _OPENERS:
            observe(target, self._open)
        for target in _OPENING_CLASSES:
            if target.partition(":")[0] in sys.modules:
                observe(f"{target}.__init__", self._open_object)
        for target in _WRITERS:
            observe(target, self._write)
        for target in _MOVERS:
            observe(target, self._move)
        observe("tensorflow:io.gfile.copy", lambda src, dst, *a, **k: self._write(dst))
        observe("tensorflow:io.TFRecordWriter.__init__", lambda _, path, *a, **k: self._write(path))
        observe(f"{_TF}.checkpoint.checkpoint:TrackableSaver.save", self._save)
        observe(
            "logging:FileHandler.emit", lambda handler, record: self._write(handler.baseFilename)
        )
        observe(f"{_TF}.saved_model.save:save_and_return_nodes", self._save_model)
        observe(f"{_TF}.saved_model.load:load_partial", self._load_model)
        observe("sqlite3:connect", self._connect)
        observe("os:system", self._run)
        observe("subprocess:Popen.__init__", lambda _, args, *a, **k: self._run(args))

    def effects(self) -> list[str]:
        """A file that the run both made and removed has left no trace.

        Nor does a new SavedModel count that the run saved in order to load it, as the TFLite
        converter does: the next run replaces it before reading it.
        """
        passing = tuple(folder for folder, loaded in self._new_models.items() if loaded)
        files = [p for p, existed in self._existed.items() if existed or os.path.exists(p)]
        files = [path for path in files if not os.path.abspath(path).startswith(passing)]
        files += (path for path, stamp in self._databases.items() if _stamp(path) != stamp)
        return [*(f"`{_shown(path)}` (a file)" for path in files), *self._programs]

    def _open(self, file: Any = None, mode: Any = "r", *args: Any, **kwargs: Any) -> None:
        if set(str(mode)) & set("wax+"):
            self._write(file)

    def _open_object(self, _: Any, name: Any = None, mode: Any = "r", *a: Any, **k: Any) -> None:
        self._open(name, mode)

    def _connect(self, database: Any = None, *args: Any, **kwargs: Any) -> None:
        if isinstance(database, str | os.PathLike) and _for_the_user():
            path = os.path.abspath(database)
            self._databases.setdefault(path, _stamp(path))

    def _save(self, saver: Any, file_prefix: Any, *args: Any, **kwargs: Any) -> None:
        """A checkpoint's files only begin with this path."""
        if isinstance(file_prefix, str | os.PathLike):
            self._existed[os.fspath(file_prefix)] = True

    def _save_model(self, saved: Any, export_dir: Any, *args: Any, **kwargs: Any) -> None:
        if not os.path.exists(os.path.join(_folder(export_dir), "saved_model.pb")):
            self._new_models[_folder(export_dir)] = False

    def _load_model(self, export_dir: Any, *args: Any, **kwargs: Any) -> None:
        if _folder(export_dir) in self._new_models:
            self._new_models[_folder(export_dir)] = True

    def _move(self, src: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
        self._write(src)
        self._write(dst)

    def _write(self, *args: Any, **kwargs: Any) -> None:
        path: Any = next(iter((*args, *kwargs.values())), None)
        if type(path).__name__ == "EagerTensor":
            path = path.numpy()
        if not isinstance(path, str | bytes | os.PathLike) or len(self._existed) >= MAX_FILES:
            return
        path = os.path.abspath(os.fsdecode(path))
        is_cache = path.startswith(
            tuple(os.path.expanduser(f"~/.{n}/") for n in ("cache", "keras"))
        )
        if (
            path not in self._existed
            and path != os.devnull
            and not is_cache
            and not os.path.isdir(path)
            and _for_the_user()
        ):
            self._before_effect(f"`{_shown(path)}` (a file)")
            self._existed[path] = os.path.exists(path)

    def _run(self, command: Any) -> None:
        if _for_the_user() and "-packages" not in _callers()[0] and not self._programs:
            parts = [command] if isinstance(command, str | bytes | os.PathLike) else command
            words = " ".join(map(os.fsdecode, parts))
            self._before_effect("a program that it starts")
            self._programs.append(f"what `{words[:40].replace('`', ' ')}` did")


def _folder(path: Any) -> str:
    return os.path.join(os.path.abspath(os.fsdecode(path)), "")


def _stamp(path: str) -> object:
    return os.path.isfile(path) and (os.stat(path).st_mtime_ns, os.stat(path).st_size)


def _shown(path: str) -> str:
    return path.removeprefix(os.path.join(os.getcwd(), ""))


def _callers() -> list[str]:
    """The files of the frames above the hook, innermost first, less the standard library's."""
    frame: FrameType | None = sys._getframe()
    files = []
    while frame is not None:
        files.append(frame.f_code.co_filename)
        frame = frame.f_back
    above = files[files.index(WRAPPER_FILE) :]
    return [
        file
        for file in above
        if file != WRAPPER_FILE and (not file.startswith(_STANDARD) or "-packages" in file)
    ]


def _for_the_user() -> bool:
    """An import, AutoGraph and tfcheck itself write only for their own use."""
    callers = _callers()
    is_own = callers[0].startswith(_OURS) or f"autograph{os.sep}pyct" in callers[0]
    return not is_own and not any(file.startswith("<frozen importlib") for file in callers)
