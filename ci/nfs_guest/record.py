"""Runs in the virtual machine: plays seeded sequences on two nodes, and prints what NFS answers.

A line is one sequence. A step is `NODE WORDS = ANSWER-OF-VERSION-3 ANSWER-OF-VERSION-4.2`.
"""

from __future__ import annotations

import os
import random
import subprocess
import sys
import time
from collections.abc import Iterator

VERSIONS = {"3": "vers=3,nolock", "4.2": "vers=4.2"}
# No cache expires within a sequence, however slow the machine is.
OPTIONS = "nosharecache,actimeo=3600"
# The server's clock ticks every 4 ms, and a node tells changes apart by their times.
TICK = 0.005
LOOKS_ONLY = ("stat", "get", "list", "read", "fstat", "lock", "unlock", "begin")

Step = tuple[int, str]


def steps_by_name(chance: random.Random, text: str) -> list[str]:
    name, other = chance.sample("ab", 2)
    looks = [f"stat {name}", f"get {name}"]
    changes = [f"put {name} w {text}", f"put {name} x {text}", f"rename {name} {other}"]
    rare = [f"put {name} c", f"put {name} a {text}", f"unlink {name}", f"link {name} {other}"]
    folders = ["list .", "mkdir d", "rmdir d", "stat d", f"put d/a w {text}", "get d/a"]
    refused = [f"rename {name} {other} 1", "put . t", "unlink d/a"]
    return 8 * looks + 4 * changes + 2 * rare + folders + [chance.choice(refused)]


def sequence(seed: int) -> Iterator[Step]:
    chance = random.Random(seed)
    modes: list[str | None] = [None, None]
    for number in range(chance.randint(6, 14)):
        node, text = chance.randrange(2), chr(ord("k") + number) * chance.randint(1, 3)
        mode = modes[node]
        if number == 0 and chance.random() < 0.7:
            yield node, f"put a w {text}"
        elif mode is None and chance.random() < 0.25:
            name = chance.choice(["a", "a", "a", "b", "b", "d/a", "."])
            mode = modes[node] = "r" if name == "." else chance.choice("rrwac")
            yield node, f"open {name} {mode}"
        elif mode is not None and chance.random() < 0.55:
            use = ["read"] if mode == "r" else [f"write {text}"]
            others = ["fstat", "fsync", "lock", "lock", "unlock", "close", "dup2"]
            step = chance.choice(4 * use + others)
            modes[node] = None if step in ("close", "dup2") else mode
            yield node, step
        else:
            yield node, chance.choice(steps_by_name(chance, text))


def start_node(version: str, number: int) -> subprocess.Popen[bytes]:
    folder = f"/mnt/{version}-{number}"
    os.makedirs(folder)
    source = "127.0.0.1:/export" if version == "3" else "127.0.0.1:/"
    subprocess.run(
        ["mount.nfs", source, folder, "-o", f"{VERSIONS[version]},{OPTIONS}"], check=True
    )
    words = [sys.executable, "/nfs_node.py", f"{folder}/{version}"]
    return subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)


def ask(node: subprocess.Popen[bytes], step: str) -> str:
    assert node.stdin and node.stdout
    node.stdin.write(f"{step}\n".encode())
    return os.read(node.stdout.fileno(), 999).decode().strip()


def main(first: int, count: int) -> None:
    seeds = range(first, first + count)
    for version in VERSIONS:
        for seed in seeds:
            os.makedirs(f"/export/{version}/{seed}")
    clusters = [[start_node(version, number) for number in (0, 1)] for version in VERSIONS]
    for seed in seeds:
        for node in (node for nodes in clusters for node in nodes):
            ask(node, f"begin {seed}")
        played = []
        for number, step in sequence(seed):
            answers = " ".join(ask(nodes[number], step) for nodes in clusters)
            played.append(f"{'AB'[number]} {step} = {answers}")
            if step.split()[0] not in LOOKS_ONLY:
                time.sleep(TICK)
        print("; ".join(played), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
