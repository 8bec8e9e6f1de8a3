"""One change of a file's text, as each of the tools that can make it takes it."""

TOOLS = ("write", "edit", "patch")


def change(tool, old, new, path="f"):
    """The arguments that turn `old` into `new`. Both are whole lines, and for `write` the whole file."""
    if tool == "write":
        return {"path": path, "content": new}
    if tool == "edit":
        return {"path": path, "old_string": old, "new_string": new}
    lines = [mark + line for mark, text in (("-", old), ("+", new)) for line in text.split("\n")[:-1]]
    return {"patch": "\n".join(["*** Begin Patch", f"*** Update File: {path}", *lines, "*** End Patch"])}


def as_read(desk, path="f", **arguments):
    """A short file's text, as a model would copy it from `read`."""
    rows = desk.ok("read", path=path, **arguments).output.split("\n")
    return "".join(f"{row[7:]}\n" for row in rows if not row.startswith("["))
