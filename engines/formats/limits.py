"""Resource limits for file readers; docs/rigs.md lists them."""

from engines.common.errors import FormatError

MAX_FILE_BYTES = 2**31
MAX_SETTINGS_BYTES = 2**20
"""The size limit of a bone map or a calibration file."""
MAX_UNPACKED_BYTES = 2**30
MAX_NODES = 20_000
MAX_FRAMES = 1_000_000
MAX_ROTATIONS = 30_000_000
"""Per clip: over an hour of 120 joints at 60 fps."""
_BYTES_PER_NUMBER = 4


def get_max_frame_count(joint_count: int) -> int:
    """Return the maximum length, in frames, of a clip with `joint_count` joints."""
    return min(MAX_FRAMES, MAX_ROTATIONS // max(joint_count, 1))


def check_frame_count(frame_count: float, joint_count: int = 1) -> None:
    """Raise FormatError if `frame_count` is NaN or exceeds the limit for `joint_count` joints."""
    if not frame_count < get_max_frame_count(joint_count) + 1:
        raise FormatError(
            f"frame count {frame_count:.8g} is over {MAX_FRAMES:,} frames "
            f"or {MAX_ROTATIONS:,} joint rotations"
        )


class MemoryBudget:
    """Limits the total decoded size of a file's arrays.

    Readers charge it before they allocate, and again for each use of an array, since a few bytes of input
    can reference the same large array many times.
    """

    def __init__(self) -> None:
        self._remaining_bytes = MAX_UNPACKED_BYTES

    def charge_bytes(self, byte_count: int) -> None:
        """Charge `byte_count` bytes, and raise FormatError if the budget is exceeded."""
        self._remaining_bytes -= byte_count
        if self._remaining_bytes < 0:
            raise FormatError(
                f"the file's arrays unpack to over {MAX_UNPACKED_BYTES >> 20:,} MiB, the size limit"
            )

    def charge_numbers(self, number_count: int) -> None:
        """Charge `number_count` 32-bit numbers."""
        self.charge_bytes(number_count * _BYTES_PER_NUMBER)
