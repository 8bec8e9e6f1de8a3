"""Splits a command's words into options and operands, as getopt does."""

from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass
class Options:
    values: dict[str, str] = field(default_factory=dict)
    """Each option, as `-r` or `--force`, with its value or an empty string."""
    operands: list[str] = field(default_factory=list)
    """Without the words after a `--` that follows an operand or an option, which are in `rest`."""
    rest: list[str] = field(default_factory=list)

    def value(self, names: str) -> str | None:
        """Return the value of the first of these options, such as `-r --recursive`, to be given."""
        return next((value for given, value in self.values.items() if _is_one_of(given, names)), None)

    def has(self, names: str) -> bool:
        return self.value(names) is not None


def _is_one_of(given: str, names: str) -> bool:
    """Whether an option is one of `names`. A long option can be abbreviated."""
    return any(name == given or (given.startswith("--") and name.startswith(given)) for name in names.split())


def parse_options(words: Sequence[str], valued: str = "", *, in_order: bool = False) -> Options:
    """Split words into options and operands. With `in_order`, the first operand ends the options.

    `valued` names the options that take a value, with a `?` after one whose value can only be attached.
    """
    options = Options()
    remaining = iter(words)
    for word in remaining:
        if word == "--":
            (options.operands if in_order else options.rest).extend(remaining)
        elif word.startswith("--"):
            name, attached, value = word.partition("=")
            options.values[name] = value if attached or not _is_one_of(name, valued) else next(remaining, "")
        elif word.startswith("-") and word != "-":
            for index, letter in enumerate(word[1:], 2):
                needs_value = f"-{letter}" in valued.split()
                if needs_value or f"-{letter}?" in valued.split():
                    options.values[f"-{letter}"] = word[index:] or (
                        next(remaining, "") if needs_value else ""
                    )
                    break
                options.values[f"-{letter}"] = ""
        else:
            options.operands.append(word)
            if in_order:
                options.operands.extend(remaining)
    return options


_GLOBAL_OPTIONS = {
    "git": "-C -c --git-dir --work-tree --namespace --config-env --attr-source",
    "docker": "-H -c -l --host --context --config --log-level",
    "kubectl": "-n -s --namespace --context --cluster --kubeconfig --server --user",
}


def without_global_options(words: tuple[str, ...]) -> tuple[str, ...]:
    """Drop a program's global options, so that `git -C src push` becomes `git push`."""
    if words[0] not in _GLOBAL_OPTIONS:
        return words
    return (words[0], *parse_options(words[1:], _GLOBAL_OPTIONS[words[0]], in_order=True).operands)
