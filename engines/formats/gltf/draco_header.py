"""Reads the sizes that a Draco 2.2 mesh declares, without decoding it.

The attributes are declared after the connectivity, whose length is not stored, so that is skipped by section.
"""

from io import BytesIO

from engines.common.errors import FormatError
from engines.formats.limits import MemoryBudget

_MESH_HEADER = b"DRACO\2\2\1"  # the version that glTF prescribes
_EDGEBREAKER, _HAS_METADATA = 1, 0x8000
_STANDARD_TRAVERSAL, _VALENCE_TRAVERSAL, _VALENCE_CONTEXT_COUNT = 0, 2, 6
_COMPRESSED_INDICES, _TAGGED_SYMBOLS, _ZERO_RUN_TOKEN = 0, 0, 3
_TAG_PRECISION = 4096
_MIN_TAG_STATE = 4 * _TAG_PRECISION
_64_BIT_TYPES = (7, 8, 10)
_MIN_NUMBERS_PER_POINT = 16  # a position, a normal, a texture coordinate, four joints and their weights


def charge_declared_size(data: bytes, budget: MemoryBudget) -> None:
    """Charge the faces and every attribute of the Draco mesh `data` to `budget`, or raise FormatError."""
    reader = _DracoReader(data)
    if (header := reader.read(len(_MESH_HEADER))) != _MESH_HEADER:
        raise FormatError(f"the Draco header is {header!r}; expected that of a version 2.2 mesh")
    is_edgebreaker = reader.read_byte() == _EDGEBREAKER
    if int.from_bytes(reader.read_bytes(2), "little") & _HAS_METADATA:
        for _ in range(reader.read_varint()):
            reader.read_varint()  # attribute identifier
            reader.skip_metadata()
        reader.skip_metadata()
    if is_edgebreaker:
        traversal, point_count, face_count = reader.read_byte(), reader.read_varint(), reader.read_varint()
    else:
        face_count, point_count = reader.read_varint(), reader.read_varint()
    budget.charge_numbers((charged_count := _MIN_NUMBERS_PER_POINT * point_count) + 3 * face_count)
    if not is_edgebreaker:
        reader.skip_indices(3 * face_count, point_count)
    elif reader.skip_edgebreaker(traversal, face_count):
        point_count = max(point_count, 3 * face_count)  # Seams can make every corner a point.
    budget.charge_numbers(max(reader.read_point_width(is_edgebreaker) * point_count - charged_count, 0))


class _DracoReader(BytesIO):
    def read_bytes(self, count: int) -> bytes:
        if len(data := self.read(count)) < count:
            raise FormatError("the Draco mesh is truncated")
        return data

    def read_byte(self) -> int:
        return self.read_bytes(1)[0]

    def read_varint(self) -> int:
        value = 0
        for shift in range(0, 35, 7):
            value |= ((byte := self.read_byte()) & 0x7F) << shift
            if byte < 0x80:
                return value
        raise FormatError("the Draco mesh is corrupt: a varint is longer than 5 bytes")

    def read_block(self) -> bytes:
        return self.read_bytes(self.read_varint())

    def skip_metadata(self) -> None:
        """Skip a metadata table: its named values, and then its nested tables."""
        pending_table_count = 0
        while True:
            for _ in range(self.read_varint()):
                self.read_bytes(self.read_byte())
                self.read_block()
            if not (pending_table_count := pending_table_count + self.read_varint()):
                return
            pending_table_count -= 1
            self.read_bytes(self.read_byte())

    def skip_indices(self, index_count: int, point_count: int) -> None:
        """Skip the connectivity of a sequentially encoded mesh."""
        if self.read_byte() == _COMPRESSED_INDICES:
            self._skip_symbols(index_count)
        elif 2**16 <= point_count < 2**21:
            for _ in range(index_count):
                self.read_varint()
        else:
            self.read_bytes(index_count * (1 if point_count < 2**8 else 2 if point_count < 2**16 else 4))

    def skip_edgebreaker(self, traversal: int, face_count: int) -> bool:
        """Skip the connectivity of an Edgebreaker mesh, and return whether its attributes may have seams."""
        seam_block_count, _, _ = self.read_byte(), self.read_varint(), self.read_varint()
        for _ in range(2 * (split_count := self.read_varint())):
            self.read_varint()
        self.read_bytes(-(-split_count // 8))
        if traversal == _STANDARD_TRAVERSAL:
            self.read_block()
        elif traversal != _VALENCE_TRAVERSAL:
            raise FormatError(f"the Draco traversal type is {traversal}; expected 0 or 2")
        for _ in range(1 + seam_block_count):  # The first is of the start faces.
            self.read_byte()
            self.read_block()
        for _ in range(_VALENCE_CONTEXT_COUNT if traversal == _VALENCE_TRAVERSAL else 0):
            if (face_count := face_count - (symbol_count := self.read_varint())) < 0:
                raise FormatError("the Draco mesh is corrupt: it has more traversal symbols than faces")
            self._skip_symbols(symbol_count)
        return seam_block_count > 0

    def read_point_width(self, is_edgebreaker: bool) -> int:
        """Return the number of 32-bit numbers in all attributes of one point."""
        decoder_count, width = self.read_byte(), 0
        self.read_bytes(3 * decoder_count * is_edgebreaker)
        for _ in range(decoder_count):
            for _ in range(attribute_count := self.read_varint()):
                _, data_type, component_count, _ = self.read_bytes(4)
                self.read_varint()
                width += component_count * (2 if data_type in _64_BIT_TYPES else 1)
            self.read_bytes(attribute_count)
        return width

    def _skip_symbols(self, symbol_count: int) -> None:
        if not symbol_count:
            return
        if not (is_tagged := self.read_byte() == _TAGGED_SYMBOLS):
            self.read_byte()  # bit length
        frequencies, data = self._read_frequencies(), self.read_block()
        if is_tagged:
            self.read_bytes(-(-_sum_tags(frequencies, data, symbol_count) // 8))

    def _read_frequencies(self) -> dict[int, int]:
        frequencies, symbol, alphabet_size = {}, 0, self.read_varint()
        while symbol < alphabet_size:
            value, token = divmod(self.read_byte(), 4)
            if token == _ZERO_RUN_TOKEN:
                symbol += value
            else:
                frequencies[symbol] = value | int.from_bytes(self.read_bytes(token), "little") << 6
            symbol += 1
        return frequencies


def _sum_tags(frequencies: dict[int, int], data: bytes, tag_count: int) -> int:
    """Return the sum of the first `tag_count` rANS-coded tags in `data`. Each is a value's bit length."""
    if not data or sum(frequencies.values()) != _TAG_PRECISION:
        raise FormatError("the Draco mesh is corrupt: invalid symbol frequencies")
    slots = [(tag, frequency, rank) for tag, frequency in frequencies.items() for rank in range(frequency)]
    state_bytes = (data[-1] >> 6) + 1
    offset, total = len(data) - state_bytes, 0
    state = _MIN_TAG_STATE + int.from_bytes(data[offset:], "little") % 2 ** (8 * state_bytes - 2)
    for index in range(tag_count):
        while state < _MIN_TAG_STATE and offset > 0:
            offset -= 1
            state = state << 8 | data[offset]
        tag, frequency, rank = slots[state % _TAG_PRECISION]
        previous_state, state = state, state // _TAG_PRECISION * frequency + rank
        if state == previous_state:  # Every remaining tag is the same.
            return total + tag * (tag_count - index)
        total += tag
    return total
