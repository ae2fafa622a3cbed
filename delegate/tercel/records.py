"""`dataclass` and `NamedTuple` for the modules that the delegate loads.

The standard ones compile up to six methods for each class, or each annotation, which made up a third of the time to
load. These compile only the constructor. The type checker alone enforces `frozen`.
"""

import collections
import dataclasses
import operator
from typing import TYPE_CHECKING

__all__ = ["NamedTuple", "dataclass"]

if TYPE_CHECKING:
    from dataclasses import dataclass
    from typing import NamedTuple
else:

    class _TupleMaker(type):
        def __new__(cls, name, bases, namespace):
            draft = super().__new__(cls, name, (), namespace)
            if not bases:
                return draft
            names = draft.__annotations__
            made = collections.namedtuple(name, names, defaults=[namespace[key] for key in names if key in namespace])
            for key in namespace.keys() - names.keys() - {"__classdictcell__"}:
                setattr(made, key, namespace[key])
            return made

    class NamedTuple(metaclass=_TupleMaker):
        pass

    def _show(self):
        members = (f"{each.name}={getattr(self, each.name)!r}" for each in dataclasses.fields(self) if each.repr)
        return f"{type(self).__qualname__}({', '.join(members)})"

    def dataclass(cls=None, *, eq=True, frozen=False, slots=False):
        if cls is None:
            return lambda cls: dataclass(cls, eq=eq, frozen=frozen, slots=slots)
        cls.__doc__ = cls.__doc__ or cls.__name__  # or one is made from the signature, slowly
        cls = dataclasses.dataclass(cls, repr=False, eq=False, slots=slots)
        cls.__repr__ = _show
        if eq:
            key = operator.attrgetter(*(each.name for each in dataclasses.fields(cls) if each.compare))
            cls.__eq__ = lambda self, other: key(self) == key(other) if type(other) is type(self) else NotImplemented
            if "__hash__" not in vars(cls):
                cls.__hash__ = (lambda self: hash(key(self))) if frozen else None
        return cls
