"""Calls share compiled rules, and each is still judged by its own."""

from toolbay_agent.rules.access import Access
from toolbay_agent.rules.path_rules import PathRules


def denies(glob, path, home="/home/a"):
    rule = {"path": glob, "decision": "deny", "reason": None}
    rules = PathRules([{"name": "session", "access": Access.READ, "rules": [rule]}], home=home, workspace="/")
    return rules.objection(path, Access.READ) is not None


def test_other_rules_and_another_home_apply_at_once():
    for _ in range(2):
        assert denies("~/key", "/home/a/key")
        assert not denies("~/other", "/home/a/key")
        assert not denies("~/key", "/home/a/key", home="/home/b")


def test_a_home_that_becomes_a_link_between_calls_is_followed(tmp_path):
    top = tmp_path.resolve()
    (top / "real").mkdir()
    for _ in range(2):
        assert not denies("~/key", f"{top}/real/key", home=f"{top}/home")
    (top / "home").symlink_to("real")
    assert denies("~/key", f"{top}/real/key", home=f"{top}/home")
