"""Detects misspelled overrides of `Learner`'s members."""

import difflib
import inspect
from collections.abc import Iterator
from types import CodeType

from learners.interface import Learner, Sees

LEARNER_MEMBERS = [name for name in vars(Learner) if not name.startswith("_")]


def find_unused_members(learner: type[Learner]) -> dict[str, type]:
    """Return the public members that none of the class's code uses, each with its owner."""
    owners = [base for base in learner.__mro__ if base not in Learner.__mro__]
    members = [(name, value, owner) for owner in owners for name, value in vars(owner).items()]
    functions = (inspect.unwrap(getattr(value, "fget", value)) for _, value, _ in members)
    used = {
        name
        for function in functions
        if inspect.isfunction(function)
        for name in _iter_referenced_names(function.__code__)
    }
    return {
        name: owner
        for name, _, owner in members
        if not (name.startswith("_") or name in used or name in LEARNER_MEMBERS)
    }


def suggest_member_name(name: str, owner: type) -> str | None:
    """Return the member of `Learner` that `name` resembles and `owner` omits, if any."""
    value = getattr(owner, name)
    undefined = [member for member in LEARNER_MEMBERS if member not in vars(owner)]
    if isinstance(value, Sees):
        return "sees" if "sees" in undefined else None
    same_kind = [
        member for member in undefined if callable(getattr(Learner, member)) == callable(value)
    ]
    anagrams = [member for member in same_kind if sorted(member) == sorted(name.lower())]
    # Above 0.8, so that `stats` does not match `state`, nor `clone` `close`.
    return next(iter(anagrams or difflib.get_close_matches(name.lower(), same_kind, 1, 0.82)), None)


def _iter_referenced_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_referenced_names(constant)
