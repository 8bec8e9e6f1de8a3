from tests.support.trees import body, pages, plant


def test_files_come_in_path_order_or_newest_first(box):
    box.sh(
        "mkdir -p b/c; touch -d 2001-01-01 b/c/x.py; touch -d 2003-01-01 c.py; touch -d 2002-01-01 a.py b/n"
    )
    result = box.ok("glob", pattern="*.py")
    assert (result.output, result.truncated, result.untrusted) == ("a.py\nb/c/x.py\nc.py", False, True)
    assert box.ok("glob", pattern="*.py", sort="modified", limit=2).data["paths"] == ["c.py", "a.py"]
    assert box.ok("glob", pattern="*/*").data["paths"] == ["b/n"]


def test_pages_join_up_whichever_limit_cuts_them(open_box, local_server):
    box = open_box(local_server, policy={"max_output_bytes": 256})
    names = [f"d{number % 3}/{'n' * number}" for number in range(1, 40)]
    plant(box, dict.fromkeys(names, ""))
    found = pages(box, "glob", pattern="n*", limit=12)
    assert [path for page in found for path in body(page)] == sorted(names)
    assert all(len("\n".join(body(page))) <= 256 and page.data["total"] == 39 for page in found)
    assert "past the last" in box.ok("glob", pattern="n*", offset=39).output


def test_the_first_of_many_files_are_the_ones_kept(quick_box):
    quick_box.sh("touch {10000..18999}")
    result = quick_box.ok("glob", pattern="*")
    assert result.data["paths"] == [str(number) for number in range(10000, 11000)]
    assert "1-1000 of 9000" in result.output


def test_the_starting_point_must_be_a_directory(quick_box):
    quick_box.sh("touch f; mkfifo p")
    assert [quick_box.call("glob", pattern="*", path=path).code for path in "fp"] == ["not_a_directory"] * 2


def test_a_likely_slip_is_pointed_out_when_nothing_is_found(quick_box):
    plant(quick_box, {"app/[id]/page.js": ""})
    assert "\\[" in quick_box.ok("glob", pattern="app/[id]/*").output
    assert "braces" in quick_box.ok("glob", pattern="*.js,*.ts").output
    assert quick_box.ok("glob", pattern="*.c").output == "No files found."


def test_a_pattern_that_fits_only_directories_says_so(quick_box):
    plant(quick_box, {"src/lib/a.py": ""})
    for pattern, advised in {"lib": "**/lib/**", "src/l*": "src/l*/**"}.items():
        result = quick_box.ok("glob", pattern=pattern)
        assert (result.data["paths"], advised in result.output) == ([], True)
        assert quick_box.ok("glob", pattern=advised).data["paths"] == ["src/lib/a.py"]


def test_links_to_files_are_listed_and_other_links_are_counted(box):
    box.sh(
        "mkdir d; touch AGENTS.md; echo ignored.md >.gitignore; ln -s AGENTS.md CLAUDE.md;"
        "ln -s AGENTS.md ignored.md; ln -s ../AGENTS.md d/a.md; ln -s AGENTS.md other.txt;"
        "ln -s gone broken.md; ln -s /etc/passwd denied.md; ln -s d folder; mkfifo pipe.md"
    )
    result = box.ok("glob", pattern="*.md")
    assert (result.data["paths"], result.data["total"]) == (["AGENTS.md", "CLAUDE.md", "d/a.md"], 3)
    assert "4 links or special files (broken.md, denied.md, folder, …)" in result.output
    assert box.ok("glob", pattern="*.md", offset=1, limit=1).data["paths"] == ["CLAUDE.md"]
    assert box.ok("glob", pattern="d/*").output == "d/a.md"
    assert "ignored.md" in box.ok("glob", pattern="i*", include_ignored=True).data["paths"]


def test_a_link_with_a_name_that_is_not_plain_text_is_counted(quick_box):
    quick_box.sh(r"touch f; ln -s f $'new\nline'; ln -s f $'\xff'")
    data = quick_box.ok("glob", pattern="*").data
    assert (data["paths"], data["skipped"]["links"]) == (["f"], 2)
