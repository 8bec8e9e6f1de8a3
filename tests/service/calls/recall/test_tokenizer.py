import sqlite3

import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolbay.calls.recall.history import PASSAGE_CHARS, passages
from toolbay.calls.recall.tokenizer import MAX_CLAUSES, clauses_of, place_of, spaced_terms, terms_of


def strengths(query, text):
    return [clause.strength_in(spaced_terms(text)) for clause in clauses_of(query)]


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("get_user_name", "x = getUserName()"),
        ("getusername", "def get_user_name():"),
        ("GetUserName", "--get-user-name"),
        ("user_name", "__get_user_name__"),
        ("server", "HTTPServerError"),
        ("urls", "parseURLs"),
        ("src/auth/login.py", '  File "/workspace/src/auth/login.py", line 3'),
        ("10.0.0.12", "connect to 10.0.0.12:5432"),
        ("2345", "error TS2345:"),
        ("failing tests", "FAILED test"),
        ("running", "run"),
        ("caches", "cached"),
        ("classes", "class"),
        ("added", "add"),
        ("coding", "codes"),
        ("settings", "setting"),
        ("queries", "query"),
        ("cafe", "Café"),
        ("café", "cafe\u0301"),
        ("STRASSE", "Straße"),
        ("istanbul", "İstanbul"),
        ("ошибка", "ОШИБКА: нет"),
        ("οδος", "ΟΔΌΣ"),
        ("数据库", "无法连接数据库服务器"),
        ("库", "无法连接数据库服务器"),
        ("redis", "无法连接Redis服务器"),
        ("データベース", "ﾃﾞｰﾀﾍﾞｰｽに接続できません"),
        ("연결", "데이터베이스에 연결할 수 없습니다"),
        ("ข้อมูล", "ฐานข้อมูลล้มเหลว"),
        ("त्रुटि", "एक त्रुटि हुई"),
        ("خطأ", "حدث خطأ ما"),
        ("🚀", "done🚀!"),
    ],
)
def test_text_is_found_however_it_is_spelled(query, text):
    assert set(strengths(query, text)) == {1}


@pytest.mark.parametrize(("query", "text"), [("auth", "authentication"), ("3fa9c1d", "commit 3fa9c1d07be2")])
def test_the_start_of_a_word_is_a_lesser_match(query, text):
    assert strengths(query, text) == [0.5]


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("get_user_name", "get the name of a user"),
        ("404", "40412"),
        ("log", "login"),
        ("pip", "pipes"),
        ("数据", "据说数量"),
    ],
)
def test_mere_pieces_are_no_match(query, text):
    assert strengths(query, text) == [0]


@given(st.text() | st.text('aB1_-"*é\u0301数ำͺ⑴™ \0'))
def test_the_database_takes_each_term_as_one_token(text):
    terms = terms_of(text)
    with sqlite3.connect(":memory:") as link:
        link.execute("CREATE VIRTUAL TABLE t USING fts5(terms, tokenize = ascii)")
        link.execute("CREATE VIRTUAL TABLE v USING fts5vocab(t, instance)")
        link.execute("INSERT INTO t VALUES (?)", [" ".join(terms)])
        assert [term for (term,) in link.execute("SELECT term FROM v ORDER BY offset")] == terms
    assert set(strengths(text, text)) <= {1}


@pytest.mark.parametrize(
    ("query", "before", "match"),
    [("get_user", "get it, ", "get.user"), ("auth", "an ", "authority"), ("数据", "无法连接", "数据库")],
)
def test_a_match_is_placed_in_its_line(query, before, match):
    assert place_of(before + match, clauses_of(query)[0]) == len(before)


def test_a_long_query_keeps_its_telling_words():
    clauses = clauses_of(" ".join(map(str, range(900))) + " segfault")
    assert len(clauses) == MAX_CLAUSES
    assert clauses[0].phrases == (("segfault",),)


@pytest.mark.parametrize("gap", ["\n", " ", ","])
def test_passages_cover_the_text_and_split_no_word(gap):
    text = gap.join(f"word_{number}" for number in range(2000))
    pieces = [text[start:end] for start, end in passages(text)]
    assert "".join(pieces) == text
    assert all(piece.endswith(gap) and len(piece) <= PASSAGE_CHARS for piece in pieces[:-1])
