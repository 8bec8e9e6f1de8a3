"""Every relative link of the README and the docs leads to a file, and every anchor to a heading."""

import functools
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
README = ROOT / "README.md"
DOCS = sorted((ROOT / "docs").glob("*.md"))


@functools.cache
def tokens_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def anchors_of(page):
    """As GitHub makes them: a repeated heading gets a number."""
    tokens, anchors = tokens_of(page), set()
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            title = "".join(part.content for part in tokens[index + 1].children)
            anchor = slug = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
            repeats = 0
            while anchor in anchors:
                repeats += 1
                anchor = f"{slug}-{repeats}"
            anchors.add(anchor)
    return anchors


def links_of(page):
    """Each relative link or image: as written, its file and its anchor."""
    for token in tokens_of(page):
        for part in token.children or ():
            if link := part.attrGet("href") or part.attrGet("src"):
                url = urlsplit(link)
                if not url.scheme and not url.netloc:
                    target = (page.parent / unquote(url.path)).resolve() if url.path else page
                    yield link, target, unquote(url.fragment)


def broken_links(page):
    return [
        link
        for link, target, anchor in links_of(page)
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors_of(target))
    ]


@pytest.mark.parametrize("page", [README, ROOT / "CHANGELOG.md", *DOCS], ids=lambda page: page.name)
def test_a_pages_links_resolve(page):
    assert broken_links(page) == []


def test_the_readme_links_every_page():
    assert set(DOCS) - {target for _, target, _ in links_of(README)} == set()


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# What `ls` can't do\n\n"
        "[a](#what-ls-cant-do) [b](page.md#gone) ![c](gone.png) [d](https://example.com) `[e](code.md)`\n\n"
        "```sh\n# gone\n```\n"
    )
    assert broken_links(page) == ["page.md#gone", "gone.png"]
