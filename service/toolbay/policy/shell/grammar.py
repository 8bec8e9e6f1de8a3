"""Parses a list of tokens with tree-sitter, to check it and to find where each command's input comes from.

The parser is given an outline in which each simple command is the word `c`. So it never sees a byte that
a caller chose, and nothing in a word can mislead it.
"""

from collections.abc import Sequence
from functools import cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from toolbay.policy.deadline import Deadline
from toolbay.policy.shell.parts import Simple, Token, Unreadable
from toolbay.policy.shell.tokens import TEST

_COMPOUND_ENDS = (")", "}", "fi", "done", "esac", TEST)
_CONTINUE_LINE = ("\n", "|", "&&", "||", "w()", "for w in w;")
_CHUNK_BYTES = 256


@cache
def _language() -> Language:
    return Language(tree_sitter_bash.language())


def fed_commands(tokens: Sequence[Token], deadline: Deadline) -> set[Simple]:
    """Find the commands that may read a pipe, a compound command's redirection, or a function's input.

    Raises Unreadable unless the tokens parse, with the very commands that the tokenizer found.
    """
    if len(tokens) == 1 and isinstance(tokens[0], Simple):
        return set()
    outline, commands = _outline(tokens)
    # The parser has no timeout of its own, but it stops where its input does.
    tree = Parser(_language()).parse(
        lambda offset, _: b"" if deadline.passed else outline[offset : offset + _CHUNK_BYTES]
    )
    deadline.check()
    found = _commands_in(tree.root_node, deadline)
    if tree.root_node.has_error or found.keys() != commands.keys():
        raise Unreadable("it is not valid bash")
    return {commands[offset] for offset, fed in found.items() if fed}


def _outline(tokens: Sequence[Token]) -> tuple[bytes, dict[int, Simple]]:
    outline = bytearray()
    commands = {}
    previous: Token = "\n"
    for token in tokens:
        if isinstance(token, str):
            if token == "\n" and previous in _CONTINUE_LINE:
                continue
            # Bash needs no `;` between two closing words, as in `fi done`; tree-sitter does.
            needs_end = previous in _COMPOUND_ENDS and token in (
                "then",
                "do",
                "elif",
                "else",
                "fi",
                "done",
                "}",
            )
            outline += b"; " * needs_end + token.encode()
        elif previous in _COMPOUND_ENDS and not token.words and not token.assignments:
            outline += b"<w" if any(redirect.is_stdin for redirect in token.redirects) else b">w"
        else:
            commands[len(outline)] = token
            outline += b"c"
        outline += b" "
        previous = token
    return bytes(outline), commands


def _commands_in(root: Node, deadline: Deadline) -> dict[int, bool]:
    """Map the offset of each command to whether its input is piped or redirected."""
    found = {}
    pending = [(root, False)]
    while pending:
        deadline.check()
        node, fed = pending.pop()
        if node.type == "command":
            # With more than one child, it has swallowed what follows.
            found[node.start_byte if node.child_count == 1 else -1] = fed
            continue
        children = node.named_children
        fed = fed or node.type == "function_definition" or any(map(_is_input, children))
        pending += [
            (child, fed or (node.type == "pipeline" and index > 0)) for index, child in enumerate(children)
        ]
    return found


def _is_input(node: Node) -> bool:
    return node.type == "file_redirect" and node.children[0].type == "<"
