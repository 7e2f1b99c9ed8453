"""Observers around TensorFlow's and Keras's functions. They never change a result."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
from collections.abc import Callable, Generator, Iterator
from types import CodeType, ModuleType
from typing import Any, NamedTuple

import wrapt

from tfdebug_ext.model.faults import own_fault
from tfdebug_ext.runtime.graphs.hook_file import WRAPPER_FILE

_new = tuple.__new__
_AWAITING: dict[str, list[Callable[[ModuleType], None]]] = {}


class Veto(Exception):
    """Raised by an observer, with the exception that the call is to raise instead of running."""


class Ending(NamedTuple):
    result: Any
    error: BaseException | None


Watching = Generator[None, Ending, None]
"""An observer takes the watched function's arguments, and yields once if it wants the outcome."""
Observer = Callable[..., Watching | None]


class Hooks:
    def __init__(self) -> None:
        self.notes: dict[str, str] = {}
        self._undo: list[Callable[[], None]] = []
        self._active = True
        self._is_paused = False

    def observe(
        self,
        target: str,
        observer: Observer,
        check: str,
        register: Callable[[Any], None] | None = None,
        routine: Callable[..., Callable[[Any], None] | None] | None = None,
        module: ModuleType | None = None,
    ) -> None:
        """Watch `module:attribute.path`. `check` names what is lost where that cannot be done.

        `register` hands the function to native code that does not look it up by name.
        `routine` is for hot paths. Where it returns a function for a call's arguments, that gets
        the result, and the observer hears of the call only if it raises, and then afterwards.
        `module` stands in for the target's, where that cannot be imported.
        """
        module_name, _, path = target.partition(":")
        *owners, name = path.split(".")
        try:
            owner = functools.reduce(
                getattr, owners, module or importlib.import_module(module_name)
            )
            owner = next((c for c in getattr(owner, "__mro__", ()) if name in vars(c)), owner)
            original = vars(owner)[name]
        except (ImportError, AttributeError, KeyError):
            self.notes[check] = f"Not checked: {check}. This TensorFlow or Keras lacks `{path}`."
            return
        wrapper = self._wrap(original, observer, check, routine)

        def put(function: Any, expected: Any) -> None:
            # If someone has patched over us, our wrapper stays beneath theirs and does nothing.
            if vars(owner).get(name) is expected:
                setattr(owner, name, function)
                if register:
                    register(function)

        self._undo.append(lambda: put(_beneath_idle_hooks(original), wrapper))
        put(wrapper, original)

    def observe_when_imported(self, target: str, observer: Observer, check: str) -> None:
        """As `observe`, but it imports nothing: it waits until someone else imports the module."""
        name = target.partition(":")[0]
        is_awaited = name in _AWAITING
        waiting = _AWAITING.setdefault(name, [])
        waiting.append(
            install := lambda module: self.observe(target, observer, check, module=module)
        )
        self._undo.append(lambda: waiting.remove(install) if install in waiting else None)
        if not is_awaited:
            wrapt.register_post_import_hook(_imported, name)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """What tfcheck itself runs in the middle of a cell is no part of the record."""
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False

    def on_removal(self, action: Callable[[], None]) -> None:
        self._undo.append(action)

    def remove(self) -> None:
        self._active = False
        while self._undo:
            self._undo[-1]()
            self._undo.pop()

    def _wrap(self, original: Any, observer: Observer, check: str, routine: Any) -> Any:
        def hear(watching: Watching, result: Any, error: BaseException | None) -> None:
            try:
                watching.send(_new(Ending, (result, error)))
            except StopIteration:
                pass
            except Veto as refusal:
                raise refusal.args[0] from None
            except Exception as fault:
                self._failed(check, fault)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            watching = finished = None
            if self._active and not self._is_paused:
                try:
                    if not (finished := routine and routine(*args, **kwargs)):
                        watching = observer(*args, **kwargs)
                    if watching is not None and next(watching, True):
                        watching = None
                except Veto as refusal:
                    raise refusal.args[0] from None
                except Exception as fault:
                    watching = None
                    self._failed(check, fault)
            try:
                result = original(*args, **kwargs)
            except BaseException as error:
                if finished:
                    watching = self._catch_up(observer, check, args, kwargs)
                if watching is not None:
                    hear(watching, None, error)
                raise
            if watching is not None:
                hear(watching, result, None)
            elif finished:
                finished(result)
            return result

        wrapper.__code__ = _hidden(wrapper.__code__)
        # This copies `__module__`, by which AutoGraph knows to leave the wrapper alone.
        functools.update_wrapper(wrapper, original)
        with contextlib.suppress(TypeError, ValueError):  # Keras's `getfullargspec` reads this.
            vars(wrapper)["__signature__"] = vars(wrapper).get("__signature__") or _signature(
                original
            )
        vars(wrapper)["_tfcheck_hooks"] = self
        return wrapper

    def _catch_up(self, observer: Observer, check: str, args: Any, kwargs: Any) -> Watching | None:
        try:
            watching = observer(*args, **kwargs)
            return None if watching is None or next(watching, True) else watching
        except Exception as fault:
            self._failed(check, fault)
            return None

    def _failed(self, check: str, error: Exception) -> None:
        if self._active:  # Another thread's call may outlast the check, and find its record gone.
            self.notes.setdefault(check, f"Not fully checked: {check}. It met {own_fault(error)}.")


_signature = functools.lru_cache(maxsize=512)(inspect.signature)


def _imported(module: ModuleType) -> None:
    for install in _AWAITING.pop(module.__name__, ()):
        install(module)


@functools.cache
def _hidden(code: CodeType) -> CodeType:
    """Made once, since TensorFlow keeps the code of every frame that it has seen."""
    return code.replace(co_filename=WRAPPER_FILE)


def _beneath_idle_hooks(function: Any) -> Any:
    """Checks in two threads need not end in the order in which they began."""
    while getattr(getattr(function, "__code__", None), "co_filename", None) == WRAPPER_FILE:
        if function._tfcheck_hooks._active:
            break
        function = function.__wrapped__
    return function
