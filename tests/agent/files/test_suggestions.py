LATIN, SHOWN = "d\udce9/caf\udce9", "d\ufffd/caf\ufffd"


def test_a_name_that_is_not_utf8_is_read_and_edited_as_shown_but_not_deleted(desk):
    desk.put(LATIN, b"old\n")
    assert desk.ok("read", path=SHOWN).data["total_lines"] == 1
    desk.ok("edit", path=SHOWN, old_string="old", new_string="new")
    refused = desk.call("delete", path="d\ufffd", recursive=True)
    assert (refused.code, "$'d\\xe9'" in refused.output) == ("not_found", True)
    assert desk.get(LATIN) == b"new\n"


def test_a_shown_name_that_fits_two_files_means_neither(desk):
    for name in ("caf\udce9", "caf\udce8"):
        desk.put(name, b"old\n")
    for result in (
        desk.call("read", path="caf\ufffd"),
        desk.call("edit", path="caf\ufffd", old_string="old", new_string="new"),
    ):
        assert result.code == "not_found"
        assert "$'caf\\xe8' or $'caf\\xe9'" in result.output
        assert "use bash" in result.output


def test_a_name_quoted_for_bash_is_explained(desk):
    desk.put(LATIN, b"old\n")
    assert "U+FFFD" in desk.call("read", path="$'d\\xe9/caf\\xe9'").output
