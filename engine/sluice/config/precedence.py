"""Which layer's value holds. The first layer is the site's, and bounds the others."""

from collections.abc import Mapping, Sequence
from typing import Any

from sluice.config.hosts import matching_patterns
from sluice.config.keys import KEYS, Rule, Scope
from sluice.config.layers import GENERAL, Entry, Layer
from sluice.errors import Kind, TransferError


def merge_site(files: Sequence[Layer]) -> Layer:
    """The site's files are one layer, so a drop-in's general key does not undo an earlier host table."""
    site: Layer = {}
    for file in files:
        for pattern, entries in file.items():
            merged = site.setdefault(pattern, {})
            for name, entry in entries.items():
                merged[name] = _strongest(name, [merged[name], entry] if name in merged else [entry])
    return site


def general_entries(layers: Sequence[Layer]) -> dict[str, Entry]:
    """What holds for a host with no table. Keys that no layer sets are left out."""
    tables = [[layer.get(GENERAL, {})] for layer in layers]
    return {name: _decide(name, tables) for name in KEYS if any(name in general for (general,) in tables)}


def host_entries(layers: Sequence[Layer], *hosts: str) -> dict[str, Entry]:
    """What holds for a host, of the keys that its tables set. Of several hosts, the last counts most."""
    matched = [
        [layer[pattern] for host in hosts for pattern in matching_patterns(host, filter(None, layer))]
        for layer in layers
    ]
    tables = [[layer.get(GENERAL, {}), *own] for layer, own in zip(layers, matched, strict=True)]
    entries = {name: _decide(name, tables) for own in matched for table in own for name in table}
    for name, general in general_entries(layers).items():
        if name in entries and KEYS[name].scope is Scope.BOTH:
            entries[name] = _lowered(general, entries[name])
    return entries


def _decide(name: str, tables: Sequence[Sequence[Mapping[str, Entry]]]) -> Entry:
    site, *others = ([table[name] for table in layer if name in table] for layer in tables)
    wishes = [entry for layer in others for entry in layer]
    rule = KEYS[name].rule
    if not site or not wishes or rule in (Rule.REPLACE, Rule.ADD):
        return _strongest(name, site + wishes)
    bound, wish = _strongest(name, site), _strongest(name, wishes)
    if rule is Rule.LOWER:
        return _lowered(bound, wish)
    if rule is Rule.NARROW:
        return _narrowed(name, bound, wish)
    return _overruled(bound, wish) if bound.value else wish


def _strongest(name: str, entries: Sequence[Entry]) -> Entry:
    if KEYS[name].rule is Rule.ADD:
        everything = dict.fromkeys(item for entry in entries for item in entry.value)
        return Entry(tuple(everything), " and ".join(entry.source for entry in entries))
    if isinstance(entries[-1].value, dict):
        by_interface = {interface: value for entry in entries for interface, value in entry.value.items()}
        return Entry(by_interface, " and ".join(entry.source for entry in entries))
    return entries[-1]


def _lowered(bound: Entry, wish: Entry) -> Entry:
    if isinstance(bound.value, dict):
        both = bound.value | wish.value
        lowest = {interface: _least(bound.value.get(interface), rate) for interface, rate in both.items()}
        return Entry(lowest, f"{bound.source} and {wish.source}")
    return wish if _least(bound.value, wish.value) == wish.value else _overruled(bound, wish)


def _least(*limits: Any) -> Any:
    return min((limit for limit in limits if limit is not None), default=None)


def _narrowed(name: str, bound: Entry, wish: Entry) -> Entry:
    if not bound.value:
        return wish
    if not wish.value:
        return _overruled(bound, wish)
    permitted = set(bound.value)
    allowed = tuple(item for item in wish.value if item in permitted)
    if not allowed:
        raise TransferError(
            Kind.INVALID,
            f"{wish.source}: {name} names {', '.join(wish.value)[:200]}, but {bound.source} allows only "
            f"{', '.join(bound.value)}; choose among those",
        )
    return wish if allowed == wish.value else Entry(allowed, f"{wish.source}, narrowed by {bound.source}")


def _overruled(bound: Entry, wish: Entry) -> Entry:
    return Entry(bound.value, f"{bound.source}, which overrules {wish.source}")
