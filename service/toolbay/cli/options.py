"""Parsing rules for where options may appear on a command line."""

from collections.abc import Iterable, Iterator
from typing import Any

from typer.core import TyperCommand, TyperGroup


class OptionsAnywhere(TyperGroup):
    """An option before a subcommand is the subcommand's: `keys --tenant acme create` makes a key of acme."""

    def parse_args(self, context: Any, args: list[str]) -> list[str]:
        index = next(_positional_indexes(args, _commands_under(self)), None)
        if index and args[index] in self.commands and not _has_group_option(self, args[:index]):
            args = [args[index], *args[:index], *args[index + 1 :]]
        return super().parse_args(context, args)


class ProgramLast(TyperCommand):
    """Whatever follows the program's name is the program's, also without `--`."""

    def parse_args(self, context: Any, args: list[str]) -> list[str]:
        before = sum(parameter.param_type_name == "argument" for parameter in self.params) - 1
        if indexes := list(_positional_indexes(args, [self]))[before:]:
            args = [*args[: indexes[0]], "--", *args[indexes[0] :]]
        return super().parse_args(context, args)


def _positional_indexes(args: list[str], commands: Iterable[Any]) -> Iterator[int]:
    """Yield the indexes of the arguments that are neither an option nor its value, up to any `--`."""
    take_a_value = {
        name
        for command in commands
        for parameter in command.params
        if parameter.param_type_name == "option" and not parameter.is_flag
        for name in parameter.opts
    }
    index = 0
    while index < len(args) and args[index] != "--":
        if not args[index].startswith("-"):
            yield index
        index += 2 if args[index] in take_a_value else 1


def _commands_under(command: Any) -> Iterator[Any]:
    yield command
    for each in getattr(command, "commands", {}).values():
        yield from _commands_under(each)


def _has_group_option(group: TyperGroup, options: list[str]) -> bool:
    """Whether any option is for the group itself, as `--version` is."""
    return any(each.is_eager and set(each.opts) & set(options) for each in group.params)
