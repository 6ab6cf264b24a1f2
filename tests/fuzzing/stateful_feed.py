"""Fuzzes a reader that keeps state between datagrams."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from engines.common.errors import SigncastError

_MAX_RECOVERY_FRAMES = 70


class StatefulFeed[Reader]:
    """Feeds inputs to a reader. After `inputs_per_reader`, asserts that it recovers, and replaces it.

    Args:
        create_reader: returns a new reader.
        feed_datagram: returns the number of frames that a datagram completed.
        get_valid_datagrams: returns the datagrams of a valid frame, by frame index. Every second new
            reader receives a valid frame first.
    """

    def __init__(
        self,
        create_reader: Callable[[], Reader],
        feed_datagram: Callable[[Reader, bytes], int],
        get_valid_datagrams: Callable[[int], Sequence[bytes]],
        inputs_per_reader: int,
    ) -> None:
        self._create_reader, self._feed_datagram = create_reader, feed_datagram
        self._get_valid_datagrams, self._inputs_per_reader = get_valid_datagrams, inputs_per_reader
        self._reader, self._input_count = create_reader(), 0

    def __call__(self, data: bytes) -> int:
        reader_index, input_index = divmod(self._input_count, self._inputs_per_reader)
        self._input_count += 1
        if not input_index:
            previous_reader, self._reader = self._reader, self._create_reader()
            assert any(
                self._accepts_valid_frame(previous_reader, index) for index in range(_MAX_RECOVERY_FRAMES)
            ), "the reader does not recover from invalid input"
            assert reader_index % 2 or self._accepts_valid_frame(self._reader, 0)
        return self._feed_datagram(self._reader, data)

    def _accepts_valid_frame(self, reader: Reader, frame_index: int) -> bool:
        frame_count = 0
        for datagram in self._get_valid_datagrams(frame_index):
            with suppress(SigncastError):
                frame_count += self._feed_datagram(reader, datagram)
        return frame_count > 0
