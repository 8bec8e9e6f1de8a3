import pytest

from tests.support.models import Speaker

UPDATE = {"type": "update_file", "path": "f", "diff": "-n = 1\n+和"}


@pytest.mark.parametrize(
    ("dialect", "tool", "arguments"),
    [
        ("claude-code", "Read", {"file_path": "f"}),
        ("claude-code", "Grep", {"pattern": "总"}),
        ("claude-code", "Write", {"file_path": "f", "content": "和"}),
        ("soul", "edit", {"path": "f", "old": "n = 1", "new": "和"}),
        ("openai", "apply_patch", UPDATE),
    ],
)
def test_a_tool_with_no_encoding_argument_is_sent_to_the_shell(quick_box, dialect, tool, arguments):
    quick_box.put("f", "# 总\nn = 1\n".encode("gbk"))
    output = Speaker(quick_box, dialect).call(tool, arguments)["output"]
    assert ("iconv" in output, "`encoding`" in output, "verbatim" in output) == (True, False, False), output
