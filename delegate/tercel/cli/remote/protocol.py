"""What the two ends say to each other over ssh's standard input and output.

To the board go a request as one line of JSON, the bytes of its files, and then a pulse, for as long as the command is
wanted. The board answers in marked lines, since its shell's start-up files may print anything at any time.
"""

import base64
from collections.abc import Iterable, Iterator

VERSION = 1  # changes only if the two ends could no longer understand each other
BOARD_FLAG = "--from-remote"
MARK = "@tercel@"
PULSE_SECONDS = 5
SILENCE_SECONDS = 60  # after which the board takes the connection for lost
_BYTES_IN_A_LINE = 3000  # a line of up to 4096 is written to a pipe in one piece


def encode(kind: str, content: bytes = b"") -> Iterator[bytes]:
    for start in range(0, len(content) or 1, _BYTES_IN_A_LINE):
        yield f"\n{MARK} {kind} ".encode() + base64.b64encode(content[start : start + _BYTES_IN_A_LINE]) + b"\n"


def decode(lines: Iterable[bytes]) -> Iterator[tuple[str, bytes]]:
    """The kind and content of each whole, marked line. Raises ValueError for one that is damaged."""
    for line in lines:
        if line.startswith(f"{MARK} ".encode()) and line.endswith(b"\n"):
            kind, _, content = line[len(MARK) :].strip().partition(b" ")
            yield kind.decode(), base64.b64decode(content, validate=True)
