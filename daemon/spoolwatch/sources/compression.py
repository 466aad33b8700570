"""The formats that rotated files and stored messages are compressed in, told by their first bytes.

Reading one that is damaged, incomplete or would take too much memory raises `OSError` or one of `DAMAGE`.
"""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Callable
from typing import IO, Protocol

from spoolwatch.compat import zstd

DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError)

# Twice what `xz -9` needs, and as much as zstd allows by itself.
_MOST_MEMORY = 130 << 20


class Stream(Protocol):
    """Decompressed content. Only its end gives no bytes."""

    def read(self, size: int, /) -> bytes: ...


class _XzStream:
    """`lzma.open` takes no limit on memory, and a file's header may ask for gigabytes."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._decompressor = lzma.LZMADecompressor(memlimit=_MOST_MEMORY)

    def read(self, size: int, /) -> bytes:
        while True:
            compressed = b""
            if self._decompressor.eof:  # another stream may have been appended
                compressed = self._decompressor.unused_data or self._file.read(1 << 16)
                if not compressed.strip(b"\0"):
                    return b""
                self._decompressor = lzma.LZMADecompressor(memlimit=_MOST_MEMORY)
            elif self._decompressor.needs_input:
                compressed = self._file.read(1 << 16)
                if not compressed:
                    raise EOFError("it ends before its end-of-stream marker")
            if content := self._decompressor.decompress(compressed, size):
                return content


Decompressor = Callable[[IO[bytes]], Stream]

_BY_NAME: dict[str, Decompressor] = {"gzip": gzip.open, "bzip2": bz2.open, "xz": _XzStream, "zstd": zstd.open}
_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<bzip2>BZh[1-9](?:1AY&SY|\x17rE8P))|(?P<xz>\xfd7zXZ\0)|(?P<zstd>\x28\xb5\x2f\xfd)"
)


def decompressor_for(first_bytes: bytes) -> Decompressor | None:
    magic = _MAGIC.match(first_bytes)
    return _BY_NAME[str(magic.lastgroup)] if magic else None
