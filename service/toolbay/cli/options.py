"""Where options may stand on a command line."""

from collections.abc import Iterable, Iterator
from typing import Any

from typer.core import TyperCommand, TyperGroup


class OptionsAnywhere(TyperGroup):
    """An option before a subcommand is the subcommand's: `keys --tenant acme create` makes a key of acme."""

    def parse_args(self, context: Any, args: list[str]) -> list[str]:
        place = next(_places_of_words(args, _commands_under(self)), None)
        if place and args[place] in self.commands and not _asks_the_group(self, args[:place]):
            args = [args[place], *args[:place], *args[place + 1 :]]
        return super().parse_args(context, args)


class ProgramLast(TyperCommand):
    """Whatever follows the program's name is the program's, also without `--`."""

    def parse_args(self, context: Any, args: list[str]) -> list[str]:
        before = sum(parameter.param_type_name == "argument" for parameter in self.params) - 1
        if places := list(_places_of_words(args, [self]))[before:]:
            args = [*args[: places[0]], "--", *args[places[0] :]]
        return super().parse_args(context, args)


def _places_of_words(args: list[str], commands: Iterable[Any]) -> Iterator[int]:
    """Those that are neither an option nor its value, up to any `--`."""
    take_a_value = {
        name
        for command in commands
        for parameter in command.params
        if parameter.param_type_name == "option" and not parameter.is_flag
        for name in parameter.opts
    }
    place = 0
    while place < len(args) and args[place] != "--":
        if not args[place].startswith("-"):
            yield place
        place += 2 if args[place] in take_a_value else 1


def _commands_under(command: Any) -> Iterator[Any]:
    yield command
    for each in getattr(command, "commands", {}).values():
        yield from _commands_under(each)


def _asks_the_group(group: TyperGroup, options: list[str]) -> bool:
    """As `--version` does."""
    return any(each.is_eager and set(each.opts) & set(options) for each in group.params)
