"""Mutates a sample, at the byte level or at the level of its numbers, names and bracketed groups."""

import re
import struct
from collections.abc import Callable
from math import inf, nan
from random import Random

Span = tuple[int, int]
Edit = tuple[int, int, bytes]

_INTEGERS = (
    0,
    1,
    2,
    3,
    7,
    8,
    9,
    127,
    128,
    255,
    256,
    257,
    2048,
    2049,
    4097,
    65535,
    2**24,
    2**31 - 1,
    2**32 - 1,
)
_FLOATS = (0.0, -0.0, 1.0, -1.0, 0.5, 1e-45, 1e-30, 1e-7, 1e3, -1e5, 9e8, 1e19, 3e38, -3e38, inf, -inf, nan)
_WORDS = [struct.pack(f"{order}I", integer) for order in "<>" for integer in _INTEGERS]
_WORDS += [struct.pack(f"{order}f", value) for order in "<>" for value in _FLOATS]
_WORDS += [struct.pack(f"{order}d", value) for order in "<>" for value in (*_FLOATS, 1e-310, 1e160, 1.7e308)]
_WORDS += [struct.pack("<H", integer) for integer in _INTEGERS if integer < 2**16]
_NUMBERS = [
    str(number).encode() for number in (*_INTEGERS, *_FLOATS, -1, -2, 2**63, -(2**64), 1e-310, 1e160, 1.7e308)
]
_NUMBERS += [b"1e999", b"9" * 400, b"9" * 5000, b"0000000001"]
_STRINGS = [b'""', b'"\\u0000"', b'"\\ud800"', b'"\\u001b[2J\\n"', b'"\x1b[2J\xff"', b'"%s"' % (b"W" * 3000)]
_VALUES = [b"null", b"true", b"0", b"[]", b"{}", b"[[]]", b'""', b"[" * 70 + b"]" * 70, b'{"a":[' * 2000]
_NUMBER = re.compile(rb"(?<![\w.])-?\d+(\.\d+)?(e[-+]?\d+)?")
_NAME = re.compile(rb'"[^"]*"|[A-Za-z]\w+')
_LINE = re.compile(rb'[^\n]*\n|"[^"]*": ?[^,\[\]{}]+,')
_BRACKET = re.compile(rb'(?:"[^"]*": ?|[^\n{}\[\]]*\n?\t*(?=\{\n))?([\[{])|[\]}],?')
_FIELD = re.compile(rb"(?=[^\0]\0\0\0|\0\0\0[^\0])", re.S)
_LABEL = re.compile(rb"[\w/|]{3,}")


class Mutator:
    """Generates random mutations of `sample`, which is treated as binary if it contains a zero byte."""

    def __init__(self, sample: bytes) -> None:
        self._sample = sample

        def find_spans(pattern: re.Pattern[bytes]) -> list[Span]:
            return [match.span() for match in pattern.finditer(sample)] or [(0, 0)]

        self._operators: list[Callable[[Random], Edit]] = [
            self._flip_bit,
            self._splice_bytes,
            self._delete_bytes,
        ]
        if b"\0" in sample:
            self._fields, self._names = find_spans(_FIELD), find_spans(_LABEL)
            self._operators += [
                self._overwrite_word,
                self._overwrite_word,
                self._mutate_field,
                self._mutate_field,
                self._fill_run,
                self._replace_label,
            ]
        else:
            self._numbers, self._names = find_spans(_NUMBER), find_spans(_NAME)
            self._groups = _find_groups(sample) + find_spans(_LINE)
            self._operators += [
                self._replace_number,
                self._replace_number,
                self._replace_number,
                self._replace_name,
                self._replace_name,
            ]
            self._operators += [
                self._mutate_group,
                self._mutate_group,
                self._change_type,
                self._equalize_floats,
            ]

    def __call__(self, rng: Random) -> bytes:
        edits = [rng.choice(self._operators)(rng) for _ in range(rng.choice((1, 1, 1, 2, 2, 4)))]
        data = self._sample
        for start, end, replacement in sorted(edits, reverse=True):
            data = data[:start] + replacement + data[end:]
        return data

    def _choose_offset(self, rng: Random) -> int:
        """Return a random byte offset, biased towards the start, where headers are."""
        return int(rng.random() ** 1.5 * len(self._sample))

    def _flip_bit(self, rng: Random) -> Edit:
        offset = self._choose_offset(rng)
        return offset, offset + 1, bytes([self._sample[offset] ^ 1 << rng.randrange(8)])

    def _splice_bytes(self, rng: Random) -> Edit:
        offset, source_offset = self._choose_offset(rng), self._choose_offset(rng)
        return (
            offset,
            offset + rng.randrange(9),
            self._sample[source_offset : source_offset + rng.randrange(33)],
        )

    def _delete_bytes(self, rng: Random) -> Edit:
        offset = self._choose_offset(rng)
        return offset, offset + rng.choice((1, 4, 32, len(self._sample))), b""

    def _overwrite_word(self, rng: Random) -> Edit:
        offset, word = self._choose_offset(rng) & rng.choice((~0, ~3)), rng.choice(_WORDS)
        return offset, offset + len(word), word

    def _mutate_field(self, rng: Random) -> Edit:
        """Change four bytes that look like a count, a length or an index."""
        offset, step = rng.choice(self._fields)[0], rng.choice((-4, -1, 1, 4))
        shifted = bytes(byte and (byte + step) % 256 for byte in self._sample[offset : offset + 4])
        return offset, offset + 4, rng.choice((shifted, rng.choice(_WORDS)[:4].ljust(4, b"\0")))

    def _fill_run(self, rng: Random) -> Edit:
        """Overwrite a vector, a quaternion or a longer run with one repeated value."""
        offset, _, word = self._overwrite_word(rng)
        run = (word * rng.choice((3, 4, 7, 64)))[: len(self._sample) - offset]
        return offset, offset + len(run), run

    def _replace_label(self, rng: Random) -> Edit:
        (start, end), replacement = rng.choice(self._names), self._sample[slice(*rng.choice(self._names))]
        return start, end, replacement[: end - start].ljust(end - start, b"\0")

    def _replace_number(self, rng: Random) -> Edit:
        replacement = self._sample[slice(*rng.choice(self._numbers))]
        return *rng.choice(self._numbers), rng.choice(
            (rng.choice(_NUMBERS), b"%d" % rng.randrange(12), replacement)
        )

    def _replace_name(self, rng: Random) -> Edit:
        replacement = self._sample[slice(*rng.choice(self._names))]
        return *rng.choice(self._names), rng.choice((replacement, replacement, rng.choice(_STRINGS)))

    def _mutate_group(self, rng: Random) -> Edit:
        """Delete or repeat a group, or replace it with another group."""
        start, end = rng.choice(self._groups)
        group, replacement = self._sample[start:end], self._sample[slice(*rng.choice(self._groups))]
        return start, end, rng.choice((b"", b"", group * 2, group * 5, replacement))

    def _change_type(self, rng: Random) -> Edit:
        start, end = rng.choice(rng.choice((self._groups, self._numbers, self._names)))
        key = re.match(rb'"[^"]*":|', token := self._sample[start:end])
        return start, end, (key[0] if key else b"") + rng.choice(_VALUES) + b"," * token.endswith(b",")

    def _equalize_floats(self, rng: Random) -> Edit:
        """Set every float in a group to one value, which gives zero vectors and coincident joints."""
        (start, end), number = rng.choice(self._groups), rng.choice((b"0.0", rng.choice(_NUMBERS)[:40]))
        return start, end, re.sub(rb"-?\d+\.\d+(e[-+]?\d+)?", number, self._sample[start:end])


def _find_groups(text: bytes) -> list[Span]:
    """Return the span of each bracket pair, including the key or the line that opens it."""
    open_offsets, groups = [], []
    for match in _BRACKET.finditer(text):
        if match[1]:
            open_offsets.append(match.start())
        elif open_offsets:
            groups.append((open_offsets.pop(), match.end()))
    return groups
