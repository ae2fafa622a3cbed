"""The entries of the native library's kernel table."""

from __future__ import annotations

from tercel.base.symbols import double_bits
from tercel.base.tuples import NamedTuple
from tercel.plan.builder import KernelId, Word


def real(value: float) -> int:
    """The word that holds a Real."""
    return double_bits(value)


class Kernel(NamedTuple):
    id: KernelId
    blank: dict[str, Word]  # the members of its argument struct, in order, each zero or null
    tile_rows: int
    tile_columns: int
    tile_depth: int

    def words(self, values: dict[str, Word]) -> list[Word]:
        """The argument struct. Members that are not given are zero or null."""
        members = self.blank | values
        assert len(members) == len(self.blank), f"{self.id.name} has no {values.keys() - self.blank.keys()}"
        return list(members.values())


class InstructionSet(NamedTuple):
    name: str
    lanes: int  # 32-bit values in a vector
    kernels: dict[str, Kernel]

    @property
    def is_neon(self) -> bool:
        """NEON takes the first weight of each pair and then the second, and multiplies signed bytes."""
        return "split_pairs_int32" in self.kernels

    @property
    def has_vnni(self) -> bool:
        """Then a product of int16 pairs takes one instruction too. The stand-in for tests has only that of bytes."""
        return self.lanes >= 8 and "unsigned_dot_int8" in self.kernels
