"""Docker's entries are rewritten by a kernel, whose oracle is the JSON library."""

import json

import pytest

from spoolwatch.features.logs.envelope import without_json
from spoolwatch.features.logs.shortcut import docker

_PIECES = ["a", "bc", " ", "\n", "\r", "\t", '"', "\\", "/", "<", "ü", "\x1b", "}", '","time":"']


def entry(random):
    text = "".join(random.choice(_PIECES, random.integers(8)))
    fields = {"log": text, "stream": "stdout", "time": "2026-03-02T09:00:00.5Z"}
    return json.dumps(fields, separators=(",", ":"), ensure_ascii=False).replace("<", "\\u003c").encode()


def test_entries_as_docker_writes_them_need_no_library(random, monkeypatch):
    chunk = b"".join(entry(random) + b"\n" for _ in range(500))
    monkeypatch.setattr(docker, "without_json", pytest.fail)
    assert docker.as_plain_lines(chunk) == without_json(chunk)


def test_broken_entries_give_what_the_library_gives(random):
    for _ in range(5000):
        line = entry(random).decode()
        start = random.integers(len(line))
        inserted = random.choice(["", '"', "\\", "\\u", "\\u00e9", "\\u000a", "\n", "x"])
        chunk = f"{line}\n{line[:start]}{inserted}{line[start + random.choice([0, 1, 5, 99]) :]}\n".encode()
        assert docker.as_plain_lines(chunk) == without_json(chunk), chunk
