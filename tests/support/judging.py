"""Short ways to ask for a verdict."""

import contextlib
from dataclasses import replace

from toolbay.policy.evaluate import RuleLayer, judge
from toolbay.policy.rules import Decision, Rule, RuleSet
from toolbay.policy.subjects import Action
from toolbay_agent import registry

# Long enough that a busy machine never turns a verdict into a denial.
PATIENCE_S = 120


def allow(command=None, **fields):
    return Rule(decision="allow", command=command, **fields)


def deny(command=None, **fields):
    return Rule(decision="deny", command=command, **fields)


def ask(command=None, **fields):
    return Rule(decision="ask", command=command, **fields)


def layer(*rules, default="allow", sets=(), name="operator"):
    return RuleLayer(name, rules, [RuleSet(one) for one in sets], Decision(default))


def verdict(layers, tool="bash", /, **arguments):
    layers = layers if isinstance(layers, list) else [layers]
    action = Action(tool, arguments, "/workspace", "/home/agent")
    with contextlib.suppress(LookupError):
        action = replace(action, access=registry.find(tool).access, walk=registry.find(tool).walk)
    return judge(layers, action, time_limit_s=PATIENCE_S)


def decide(layers, tool="bash", /, **arguments):
    return verdict(layers, tool, **arguments).decision
