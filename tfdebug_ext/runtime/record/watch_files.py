"""Notes the files that a run writes, and the programs that it starts. Neither can be taken back."""

from __future__ import annotations

import contextlib
import os
import sys
import sysconfig
import time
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
    *("tensorflow:io.write_file", "tensorflow:summary.create_file_writer"),
    "tensorflow:io.gfile.remove",
)
_MOVERS = ("os:rename", "os:replace", "tensorflow:io.gfile.rename")
_Path = (str, bytes, os.PathLike)
_STANDARD = sysconfig.get_path("stdlib")
_OURS = str(Path(__file__).parents[2])


class FileWatcher:
    def __init__(self, before_effect: Callable[[str], None] = lambda effect: None) -> None:
        self._before_effect = before_effect
        self._existed: dict[str, bool] = {}
        self._began = time.time_ns()
        self._folders: dict[str, bool] = {}
        """Those that the run made or took away, and whether each was there before."""
        self._unplaced: list[str] = []
        """Older files that were removed from an open folder, whose path is not known yet."""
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
        # `shutil.rmtree` is seen through these, under whatever name it was imported.
        observe("os:remove", self._unlink)
        observe("os:unlink", self._unlink)
        observe("os:rmdir", self._remove_empty)
        observe("os:mkdir", self._make_folder)
        observe("tensorflow:io.gfile.rmtree", self._remove_folder)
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
        folders = (path for path, existed in self._folders.items() if existed)
        return [
            *(f"`{_shown(path)}` (a folder)" for path in folders),
            *(f"`{_shown(path)}` (a file)" for path in (*files, *self._unplaced)),
            *self._programs,
        ]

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
        self._remove_folder(src)
        self._write(src)
        self._write(dst)

    def _unlink(self, path: Any, *, dir_fd: int | None = None) -> None:
        if dir_fd is None:
            self._write(path)
        elif not self._unplaced and _for_the_user() and self._is_older(path, dir_fd):
            self._before_effect(f"`{os.fsdecode(path)}` (a file)")
            self._unplaced.append(os.fsdecode(path))

    def _make_folder(self, path: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(path, _Path) and not os.path.exists(path):
            self._folders.setdefault(os.path.abspath(os.fsdecode(path)), False)

    def _remove_empty(self, path: Any, *, dir_fd: int | None = None) -> None:
        """`os.removedirs` also tries the folders above, which stay unless they are empty."""
        with contextlib.suppress(OSError, TypeError):
            if dir_fd is None and not os.listdir(path):
                self._remove_folder(path)

    def _remove_folder(self, path: Any) -> None:
        if not (isinstance(path, _Path) and os.path.isdir(path) and _for_the_user()):
            return
        path = os.path.abspath(os.fsdecode(path))
        was_emptied, self._unplaced = bool(self._unplaced), []
        if path in self._folders or self._existed.get(path) is False or _is_cache(path):
            return
        inside = (os.path.join(at, name) for at, _, files in os.walk(path) for name in files)
        if was_emptied or self._is_older(path) or any(map(self._is_older, inside)):
            self._before_effect(f"`{_shown(path)}` (a folder)")
            self._folders[path] = True

    def _is_older(self, path: Any, dir_fd: int | None = None) -> bool:
        """Was it there before the run? Native code makes files that no hook sees."""
        try:
            return os.lstat(path, dir_fd=dir_fd).st_ctime_ns < self._began
        except OSError:
            return False

    def _write(self, *args: Any, **kwargs: Any) -> None:
        path: Any = next(iter((*args, *kwargs.values())), None)
        if type(path).__name__ == "EagerTensor":
            path = path.numpy()
        if not isinstance(path, _Path) or len(self._existed) >= MAX_FILES:
            return
        path = os.path.abspath(os.fsdecode(path))
        if (
            path not in self._existed
            and path != os.devnull
            and not _is_cache(path)
            and not os.path.isdir(path)
            and _for_the_user()
        ):
            self._before_effect(f"`{_shown(path)}` (a file)")
            self._existed[path] = os.path.exists(path)

    def _run(self, command: Any) -> None:
        if _for_the_user() and "-packages" not in _callers()[0] and not self._programs:
            parts = [command] if isinstance(command, _Path) else command
            words = " ".join(map(os.fsdecode, parts))
            self._before_effect("a program that it starts")
            self._programs.append(f"what `{words[:40].replace('`', ' ')}` did")


def _is_cache(path: str) -> bool:
    return path.startswith(tuple(os.path.expanduser(f"~/.{n}/") for n in ("cache", "keras")))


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
