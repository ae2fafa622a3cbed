"""typing's NamedTuple, without its compiling of each annotation, which took a tenth of a small model's first start.

It is for the modules that a delegate loads. They must have `from __future__ import annotations`.
"""

import collections
from typing import TYPE_CHECKING, Any

__all__ = ["NamedTuple"]


class _MakesTuples(type):
    def __new__(cls, name: str, bases: tuple[type, ...], members: dict[str, Any]) -> Any:
        if not bases:
            return super().__new__(cls, name, bases, members)
        fields = members["__annotations__"]
        defaults = [members.pop(field) for field in fields if field in members]
        made = collections.namedtuple(name, fields, defaults=defaults)  # type: ignore[misc]
        for key, member in members.items():
            setattr(made, key, member)
        return made


if TYPE_CHECKING:
    from typing import NamedTuple
else:
    NamedTuple = _MakesTuples("NamedTuple", (), {})
