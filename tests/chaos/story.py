"""One batch and the faults that it will meet, all drawn from a seed."""

import random
from dataclasses import dataclass

from tests.support.files import KIB, MIB
from tests.support.relay import Fate

SITES = [
    ("nginx", "http"),
    ("nginx", "https"),
    ("nginx", "dav"),
    ("nginx", "davs"),
    ("scripted http", "http"),
    ("scripted http", "dav"),
    ("sshd", "sftp"),
    ("sshd", "rsyncssh"),
    ("sshd", "rsyncssh"),
    ("scripted sftp", "sftp"),
    (None, "file"),
]
_SIZES = [(0, 0), (1, 5000), (1, 5000), (60 * KIB, 300 * KIB), (500 * KIB, 2 * MIB), (4 * MIB + 1, 5 * MIB)]


@dataclass(frozen=True)
class Story:
    """Names start with `in/` for downloads and `out/` for uploads."""

    seed: int
    server: str | None
    scheme: str
    sizes: dict[str, int]
    outdated: list[str]  # the destination has an older file of that name
    as_trees: bool
    durable: bool
    cached: bool
    workers: int
    piece_size: int | None
    fates: list[Fate]  # of the first connections
    lies: int  # how many requests a scripted server gets wrong
    blows: list[tuple[float, str]]  # each comes when that share of the bytes has moved


def draw(seed):
    chance = random.Random(seed)
    server, scheme = SITES[seed % len(SITES)]
    names = [
        f"{side}/inner/f{number}" if number and chance.random() < 0.3 else f"{side}/f{number}"
        for side in chance.choice([["in"], ["out"], ["in", "out"]])
        for number in range(chance.randint(1, 5))
    ]
    sizes = {name: chance.randint(*chance.choice(_SIZES)) for name in names}
    reach = 3000 + sum(sizes.values()) // 2
    fates = [
        Fate(chance.choice(["close", "reset"] * 2 + ["stall"]), int(reach * chance.random() ** 3))
        for _ in range(chance.randint(0, 4) if server else 0)
    ]
    odds = {
        "change": 0.4,
        "kill": 0.15 if server else 0,
        "fill here": 0.07,
        "fill there": 0.12,
        "cancel": 0.15,
    }
    blows = sorted((chance.random() * 0.8, blow) for blow, odd in odds.items() if chance.random() < odd)
    return Story(
        seed,
        server,
        scheme,
        sizes,
        outdated=[name for name in sizes if chance.random() < 0.3],
        as_trees=not scheme.startswith("http") and chance.random() < 0.5,
        durable=chance.random() < 0.5,
        cached=chance.random() < 0.25,
        workers=2 if any(blow == "kill" for _, blow in blows) else 1,
        piece_size=chance.choice([None, 128 * KIB, 300_001, MIB]),
        fates=fates,
        lies=chance.randint(0, 3),
        blows=blows,
    )
