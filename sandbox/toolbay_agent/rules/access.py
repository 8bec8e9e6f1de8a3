"""What a call does with a file, which decides the rules that apply to it."""

from enum import IntFlag


class Access(IntFlag):
    """The values are part of the wire protocol."""

    NONE = 0
    NAME = 1
    """Uses or shows its name. This brings in the rules on the call's own tool, as every other kind does."""
    READ = 2
    """Shows or copies its content."""
    WRITE = 4
    """Makes or changes it."""
    DELETE = 8

    REMOVE = WRITE | DELETE
    """To remove a file is to change it too."""
    ALL = NAME | READ | WRITE | DELETE
