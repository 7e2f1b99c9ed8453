"""Keeps count of trained variables while objects are changed or built again."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tfdebug_ext.repair import live_edit
from tfdebug_ext.runtime.objects import user_owned
from tfdebug_ext.runtime.objects.referrers import ReferrerGraph
from tfdebug_ext.runtime.state import built_objects, optimizers, weights

MAX_NAMED = 4


class Move:
    def __init__(self, web: ReferrerGraph, undo: ExitStack) -> None:
        self._web, self._undo = web, undo
        self._carrier = weights.Carrier()
        self._counted: list[tuple[dict[int, Any], Any]] = []
        self._grown: list[tuple[Any, list[Any]]] = []

    @contextmanager
    def changing(self, name: str, owner: Any) -> Iterator[None]:
        """Around code that sets an object's attributes."""
        held = user_owned.attributes(owner)
        before, trainable = dict(held), built_objects.trainable(owner)
        self._counted.append((weights.trained({name: owner}), owner))
        self._undo.callback(weights.snapshot(owner))
        with optimizers.scope_of(owner):
            yield
            for attribute, old in before.items():
                self._carrier.carry(f"{name}.{attribute}", old, held.get(attribute))
            built_objects.build_new_layers(owner)
        self._grown.append((owner, trainable))

    @contextmanager
    def replacing(self, name: str, old: Any, namespace: dict[str, Any]) -> Iterator[None]:
        """Around code that binds a name anew, or changes what it means."""
        counted, before = weights.trained({name: old}), dict(user_owned.attributes(old))
        if counted:
            self._undo.callback(weights.snapshot(old))
        yield
        if (new := namespace.get(name)) is old:
            for attribute, value in before.items():
                self._carrier.carry(name, value, user_owned.attributes(old).get(attribute))
        else:
            self._carrier.carry(name, old, new)
            if live_edit.adopt(old, new, self._undo):
                namespace[name] = old
        self._counted.append((counted, new))

    def finish(self) -> list[str]:
        """Returns what is lost."""
        carrier, keep = self._carrier, self._undo.callback
        carrier.finish(self._web, keep)
        for owner, trainable in self._grown:
            built_objects.tell_optimizers(owner, trainable, self._web, keep)
        lost: dict[int, str] = {}
        for before, new in self._counted:
            kept = weights.trained({"": new}).keys() | carrier.copied.keys()
            lost |= {key: weights.describe(before[key]) for key in before if key not in kept}
        words = [*carrier.failed, *dict.fromkeys(lost.values())]
        if rest := len(words[MAX_NAMED:]):
            return [*words[:MAX_NAMED], f"{rest:,} more"]
        return words
