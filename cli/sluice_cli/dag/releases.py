"""Which nodes must have succeeded before a set may go. In doubt, a node counts as using every set."""

import functools
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from sluice import TransferError
from sluice_cli.dag.dagfile import Node
from sluice_cli.dag.groups import Group
from sluice_cli.dag.text import logical_lines, read_text

_SET = re.compile(r"(?i)nodelocal://([^/\s,;\"]*)")
_MACRO = re.compile(r"\$\((\w+)\)")
_READS_MORE = re.compile(r"(?im)^(@?include\b|use\s|queue\s.*\bfrom\b)")


class Release(NamedTuple):
    after: list[str]  # nodes
    sets: list[str]  # none stands for all of the group's


class SetUsage(NamedTuple):
    sets: set[str]
    mentioned: bool  # nodelocal:// stands in the node's description
    hidden: bool  # a part of the description cannot be seen yet
    complete: bool  # `sets` is all that it can use


def plan_releases(group: Group) -> list[Release]:
    usages = {node.name: usage_of(node) for node in group.members}
    if not any(usage.mentioned or usage.hidden for usage in usages.values()):
        return []
    in_doubt = frozenset(name for name, usage in usages.items() if not usage.complete)
    users: dict[str, set[str]] = defaultdict(set)
    for name, usage in usages.items():
        for set_name in usage.sets:
            users[set_name].add(name)
    early: dict[frozenset[str], list[str]] = defaultdict(list)
    for set_name, names in sorted(users.items()):
        after = in_doubt | names
        if len(after) > 1 and not group.last <= after:
            early[after].append(set_name)
    return [Release(list(usages), []), *(Release(sorted(after), sets) for after, sets in early.items())]


def usage_of(node: Node) -> SetUsage:
    written = node.description
    if written is None:
        written = _submit_text(node.directory / node.submit_file)
    if written is None:
        return SetUsage(set(), mentioned=False, hidden=True, complete=False)
    values = {"job": node.name} | {name: variable.value for name, variable in node.variables.items()}
    text = "\n".join([*(line.text for line in logical_lines(written)), *values.values()])
    # A macro that the description sets itself may have another value than VARS gives it.
    for name in re.findall(r"\w+", " ".join(re.findall(r"(?im)^\w+(?=\s*@?=)|^queue\s.*", text))):
        values.pop(name.lower(), None)
    names = {_MACRO.sub(lambda use: values.get(use[1].lower(), "$"), name) for name in _SET.findall(text)}
    plain = {name for name in names if re.fullmatch(r"[\w.-]+", name)}
    hidden = bool(_READS_MORE.search(text))
    may_change = "PRE" in node.scripts or "$ENV(" in text.upper() or ")://" in text
    return SetUsage(plain, bool(names), hidden, complete=plain == names and not hidden and not may_change)


@functools.lru_cache(maxsize=64)
def _submit_text(path: Path) -> str | None:
    """None for a file that an earlier node has yet to write."""
    try:
        return read_text(path)
    except TransferError:
        return None
