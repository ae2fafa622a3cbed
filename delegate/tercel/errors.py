"""The errors whose message is meant for the user as it stands."""


class TercelError(Exception):
    """Something that the user can put right. The message names the cause."""


class ShapeError(TercelError):
    """An operator was given shapes that it does not allow, or that are too large to run."""
