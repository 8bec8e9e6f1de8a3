"""Unified diffs, with git's extended headers and whatever mail or prose surrounds them."""

import re

from toolbay_agent.patches import headers
from toolbay_agent.patches.changes import Batch, BinaryHunk, FileChange, Hunk, invalid, is_hunk_line
from toolbay_agent.text.matching import BLANKS

_RANGES = r"@@ *-(\d{1,18})(?:,(\d{1,18}))? +\+\d+(?:,(\d{1,18}))? *@@"
_COMMIT = r"(?:From|commit) [0-9a-f]{40}"
_GIT_HEADER = (
    r"(old mode|new mode|deleted file mode|new file mode|(?:rename|copy) (?:from|to)"
    r"|(?:dis)?similarity index|index) (.+?)\r?"
)
_SUBMODULE_MODE = 0o160000
_NO_BINARY_CONTENT = "the diff leaves out this binary file's content. Make it with `git diff --binary`."


def parse(lines: list[str]) -> list[Batch]:
    return _Parser(lines).parse()


class _Parser:
    def __init__(self, lines: list[str]) -> None:
        self._lines = lines
        self._index = 0
        self._is_mail = False
        self._batches: list[Batch] = []
        self._targets: set[str | None] = set()
        self._edited: set[str | None] = set()
        self._deleted: set[str | None] = set()
        self._begin_batch()

    def parse(self) -> list[Batch]:
        in_prose, is_fenced = True, False
        file_end = 0
        while self._index < len(self._lines):
            line = self._peek()
            if line.startswith("diff --git ") or self._at_markers(self._index):
                self._add(self._git_file() if line.startswith("diff") else self._plain_file())
                in_prose, file_end = False, self._index
                continue
            if re.match(_COMMIT, line):
                self._begin_batch()
                in_prose = True
            elif line.startswith("Subject: "):
                self._is_mail = True
            elif line.startswith("```") and (in_prose or is_fenced):
                in_prose, is_fenced = True, not is_fenced
            elif self._at_signature(self._index):
                in_prose = True
            else:
                if not in_prose:
                    self._require_unbroken(line, self._past_blanks(file_end))
                self._require_harmless(line, in_prose)
            self._index += 1
        return [batch for batch in self._batches if batch]

    def _require_unbroken(self, line: str, stray: int) -> None:
        """Raise if a file's changes go on after a line that ended them. That line is the one to fix."""
        changes = line.startswith(("@@", "+", "-")) and not line.startswith(("--- ", "+++ "))
        if changes and stray < self._index and not self._peek(stray).startswith(("diff ", "Index: ")):
            raise invalid(
                self._lines,
                stray,
                f"it breaks off the file's changes, which go on at line {self._index + 1}. Each line of a "
                "hunk must start with `-`, `+` or, if it is unchanged, a space.",
            )

    def _require_harmless(self, line: str, in_prose: bool) -> None:
        """Raise if text between files, which is otherwise skipped, asks for a change."""
        problem = None
        if line.startswith(("diff --cc ", "diff --combined ")):
            problem = "the combined diff of a merge can't be applied. Make a diff against one parent."
        elif re.match(r"Binary files .* differ", line):
            problem = _NO_BINARY_CONTENT
        elif re.match(_RANGES, line) or (not in_prose and line.startswith(("@@", "+", "-"))):
            problem = (
                "it belongs to no file's hunk. A file starts with `--- a/path` and `+++ b/path`, and each "
                "line of a hunk must start with a space, `-` or `+`."
            )
        if problem:
            raise invalid(self._lines, self._index, problem)

    def _begin_batch(self) -> None:
        self._batches.append([])
        self._targets, self._edited, self._deleted = set(), set(), set()

    def _add(self, change: FileChange) -> None:
        """Add a change, in a new batch if it builds on the result of an earlier one."""
        source, target = change.source, change.target
        moves = None not in (source, target) and source != target
        if source is not None and not change.is_copy and source in (self._edited if moves else self._targets):
            self._begin_batch()
        self._batches[-1].append(change)
        self._targets.add(target)
        if target is None:
            self._deleted.add(source)
        elif not moves and not change.is_rewrite and target not in self._deleted:
            self._edited.add(target)

    def _plain_file(self) -> FileChange:
        start, old_line, new_line = self._index, self._take(), self._take()
        old, new = headers.marker_name(old_line), headers.marker_name(new_line)
        hunks = self._hunks(trust_counts=False)
        if not (path := headers.common_path(old, new)) or not hunks:
            raise invalid(self._lines, start, "no `@@` hunk follows." if path else "it names no file.")
        is_new = old is None or (headers.dated_at_epoch(old_line) and _lacks_side(hunks, "-"))
        is_gone = new is None or (headers.dated_at_epoch(new_line) and _lacks_side(hunks, "+"))
        return FileChange(None if is_new else path, None if is_gone else path, hunks, prunes=True)

    def _git_file(self) -> FileChange:
        start = self._index
        names = headers.git_names(self._take())
        fields = {}
        while header := re.fullmatch(_GIT_HEADER, self._peek()):
            fields[header[1]] = header[2]
            self._index += 1
        is_new, is_gone = "new file mode" in fields, "deleted file mode" in fields
        if self._at_markers(self._index):
            old, new = headers.marker_name(self._take()), headers.marker_name(self._take())
            is_new, is_gone = is_new or old is None, is_gone or new is None
            names = (old, new) if (old and new) or not names[0] else names
        path = headers.literal(headers.common_path(*names) or "")
        change = FileChange(None if is_new else path, None if is_gone else path, prunes=True, is_git=True)
        self._apply_fields(change, fields, start)
        if not change.paths or not all(change.paths):
            raise invalid(self._lines, start, "it names no file.")
        if self._peek().rstrip() == "GIT binary patch":
            change.binary = self._binary()
        else:
            change.hunks = self._hunks(trust_counts=True)
        return change

    def _apply_fields(self, change: FileChange, fields: dict[str, str], start: int) -> None:
        for verb in ("rename", "copy"):
            if (f"{verb} from" in fields) != (f"{verb} to" in fields):
                raise invalid(self._lines, start, f"`{verb} from` and `{verb} to` must come together.")
            if f"{verb} from" in fields:
                change.source = headers.literal(headers.unquoted(fields[f"{verb} from"]))
                change.target = headers.literal(headers.unquoted(fields[f"{verb} to"]))
                change.is_copy = verb == "copy"
        blobs, _, same_mode = fields.get("index", "").partition(" ")
        change.old_blob = blobs.partition("..")[0] or None
        change.is_rewrite = "dissimilarity index" in fields
        change.old_mode = self._mode(
            fields.get("old mode") or fields.get("deleted file mode") or same_mode, start
        )
        change.new_mode = self._mode(fields.get("new mode") or fields.get("new file mode"), start)

    def _mode(self, text: str | None, start: int) -> int | None:
        if not text:
            return None
        if not re.fullmatch(r"[0-7]{3,6}", text.strip()):
            raise invalid(self._lines, start, f"{text[:20]!r} is not a file mode.")
        if (mode := int(text, 8)) == _SUBMODULE_MODE:
            raise invalid(self._lines, start, "this is a submodule, not a file. Change it with git in bash.")
        return mode

    def _binary(self) -> BinaryHunk:
        """Parse a binary patch. Git prints the forward hunk and then the reverse one, which is not needed."""
        self._index += 1
        hunks = []
        while header := re.fullmatch(r"(literal|delta) (\d{1,18})\r?", self._peek()):
            self._index += 1
            hunks.append(BinaryHunk(header[1] == "delta", int(header[2]), []))
            while line := self._take().rstrip():
                hunks[-1].lines.append(line)
        if not hunks:
            raise invalid(self._lines, self._index, "expected `literal` or `delta`, and a size.")
        return hunks[0]

    def _hunks(self, trust_counts: bool) -> list[Hunk]:
        hunks = []
        while self._peek(self._past_blanks(self._index)).startswith("@@"):
            self._index = self._past_blanks(self._index)
            hunk, ranges = Hunk(), re.match(_RANGES, self._take())
            counts = ranges and (int(ranges[2] or 1), int(ranges[3] or 1))
            end = (counts and self._counted_end(*counts, trust_counts)) or self._apparent_end()
            for line in self._lines[self._index : end]:
                hunk.add(line)
            self._index = end
            if counts and hunk.lines and len(hunk.side("+")) < counts[1]:
                self._check_short_hunk(hunk)
            if ranges:
                # A range that is empty names the line before it.
                hunk.position = max(int(ranges[1]) - bool(hunk.side("-")), 0)
            if hunk.lines:
                hunks.append(hunk)
        return hunks

    def _check_short_hunk(self, hunk: Hunk) -> None:
        """Check a hunk that is shorter than its header says. Raise only if lines seem to be lost."""
        following = self._peek()
        is_next_part = following.startswith(("@@", "diff ", "Index: ", "```", "--")) or re.match(
            _COMMIT, following
        )
        if following.strip(BLANKS) and not is_next_part:
            problem = (
                "the hunk's header promises more lines, but this one ends it. Each line of a hunk must start "
                "with `-`, `+` or, if it is unchanged, a space."
            )
            raise invalid(self._lines, self._index, problem)
        is_last = self._past_blanks(self._index) >= len(self._lines)
        if is_last and hunk.lines[-1].mark == "-":
            problem = "the patch ends here, short of the lines that its header promises. Send it whole."
            raise invalid(self._lines, self._index - 1, problem)
        hunk.may_be_cut = is_last and hunk.lines[-1].mark == "+"

    def _counted_end(self, old: int, new: int, trust_counts: bool) -> int | None:
        """Find a hunk's end if its counts are right. Only they tell a removed `-- x` from a header."""
        index = self._index
        while old > 0 or new > 0 or self._peek(index).startswith("\\ "):
            line = self._peek(index)
            if index >= len(self._lines) or not is_hunk_line(line):
                return None
            if not trust_counts and self._at_plain_file(index):
                return None
            old -= not line.startswith(("+", "\\"))
            new -= not line.startswith(("-", "\\"))
            index += 1
        following = self._past_blanks(index)
        return index if old == new == 0 and self._ends_hunk(following) else None

    def _apparent_end(self) -> int:
        end = index = self._index
        while not self._ends_hunk(index):
            index += 1
            if self._lines[index - 1]:
                end = index
        return end

    def _ends_hunk(self, index: int) -> bool:
        return (
            index >= len(self._lines)
            or not is_hunk_line(self._lines[index])
            or self._at_plain_file(index)
            or self._at_signature(index)
        )

    def _at_markers(self, index: int) -> bool:
        return self._peek(index).startswith("--- ") and self._peek(index + 1).startswith("+++ ")

    def _at_plain_file(self, index: int) -> bool:
        return self._at_markers(index) and self._peek(index + 2).startswith("@@")

    def _at_signature(self, index: int) -> bool:
        """Whether a mail's signature starts here, as opposed to the removal of a line that reads `- `."""
        if not self._is_mail or self._peek(index) not in ("-- ", "--"):
            return False
        following = self._peek(index + 1)
        return not (is_hunk_line(following) or following.startswith(("@@", "diff ")))

    def _past_blanks(self, index: int) -> int:
        while index < len(self._lines) and not self._lines[index].strip(BLANKS):
            index += 1
        return index

    def _peek(self, index: int | None = None) -> str:
        index = self._index if index is None else index
        return self._lines[index] if index < len(self._lines) else ""

    def _take(self) -> str:
        self._index += 1
        return self._peek(self._index - 1)


def _lacks_side(hunks: list[Hunk], mark: str) -> bool:
    return len(hunks) == 1 and all(line.mark not in (" ", mark) for line in hunks[0].lines)
