"""Makes a block's Bloom filter. Only the recorder imports this, since the commands that read must start at once."""

from zlib import crc32

import numpy as np

from spoolwatch.history.blocks import bits_of, word_of
from spoolwatch.kernels import kernel
from spoolwatch.kernels.records import Bytes, Hashes

# Three bits of one word for each term: about one block in a hundred is opened in vain.
_TERMS_PER_WORD = 4
_NEWLINE = ord("\n")
_ALL_BITS = 0xFFFFFFFF
_CRC_OF_BYTE = np.array([crc32(bytes([byte]), _ALL_BITS) ^ _ALL_BITS for byte in range(256)], np.uint64)


@kernel
def _checksum_lines(text: Bytes, checksums: Hashes) -> int:
    """As `crc32` of each would, which costs a call a term. Returns how many there are."""
    count = 0
    checksum = np.uint64(_ALL_BITS)
    for byte in text:
        if byte == _NEWLINE:
            checksums[count] = checksum ^ np.uint64(_ALL_BITS)
            count += 1
            checksum = np.uint64(_ALL_BITS)
        else:
            checksum = _CRC_OF_BYTE[(checksum ^ np.uint64(byte)) & np.uint64(255)] ^ checksum >> np.uint64(8)
    return count


def bloom_filter(terms: str) -> bytes:
    """Each term ends in a newline."""
    text = np.frombuffer(terms.encode(), np.uint8)
    checksums = np.empty(len(text), np.uint32)
    checksums = np.sort(checksums[: _checksum_lines(text, checksums)])
    hashes = np.append(checksums[:1], checksums[1:][checksums[1:] != checksums[:-1]]).astype(np.uint64)
    words = np.zeros(len(hashes) // _TERMS_PER_WORD + 1, "<u8")
    np.bitwise_or.at(words, word_of(hashes, len(words)), bits_of(hashes))
    return words.tobytes()
