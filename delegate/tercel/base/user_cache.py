"""Where tercel keeps what it can make again."""

import os


def user_cache_folder(kind: str) -> str:
    """By XDG's rules. Empty if the user has no home."""
    root = os.environ.get("XDG_CACHE_HOME", "")
    root = root if os.path.isabs(root) else os.path.expanduser("~/.cache")
    return os.path.join(root, "tercel", kind) if os.path.isabs(root) else ""
