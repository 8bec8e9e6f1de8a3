import json
import re
import tomllib

import pytest
from pydantic import ValidationError

from tests.support import ROOT
from toolbay.policy.rules import Rule

MANUAL = ROOT / "docs" / "rules.md"


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"arguments": {"a": "("}}, "not a valid regular expression"),
        ({"arguments": {"a": "a{999999999}"}}, "repeats too much"),
        ({"arguments": {"a": "((a{100}){100}){100}"}}, "repeats too much"),
        ({"arguments": {"a": "(?:" * 30 + "a" + ")+" * 30}}, "repeats too much"),
        ({"arguments": {"a": "(?x)a{9 999 999}"}}, "not supported"),
        ({"arguments": {"a": "(a(?R))"}}, "not supported"),
        ({"arguments": {"a": "(" * 500 + ")" * 500}}, "not a valid regular expression"),
        ({"arguments": {"a": "a" * 2000}}, "at most 1024"),
        ({"command": " "}, "blank"),
        ({"command": "{a,b}" * 20}, "alternatives"),
        ({"path": "a/**/" * 20}, "too many"),
        ({"path": "./src/**"}, "no `.` or `..`"),
        ({"tools": []}, "at least 1"),
        ({"tool": ["bash"]}, "Extra inputs"),
    ],
)
def test_a_faulty_or_costly_rule_is_refused_when_it_is_written(fields, complaint):
    with pytest.raises(ValidationError, match=re.escape(complaint)):
        Rule(decision="deny", **fields)


@pytest.mark.parametrize(
    "pattern",
    [
        r"(?i)\bdrop\s+table\b",
        r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
        r"^(?!a)(?P<b>\(?x)+\p{L}{1,9999}$",
    ],
)
def test_ordinary_patterns_are_accepted(pattern):
    rule = Rule(decision="deny", arguments={"a": pattern})
    assert Rule.model_validate_json(rule.model_dump_json()) == rule


@pytest.mark.parametrize(("language", "load"), [("toml", tomllib.loads), ("json", json.loads)])
def test_the_rules_in_the_manual_are_valid(language, load):
    examples = re.findall(rf"```{language}\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    assert [Rule.model_validate(rule) for example in examples for rule in load(example)["policy"]["rules"]]
