"""The styles that a server offers its receivers."""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple

from engines.backends.interface import Backend
from engines.common.file_io import normalize_name
from engines.style.encoding import Style
from engines.style.presets import BUILT_IN_STYLES, get_built_in_style
from realtime.protocols.types import StreamError
from realtime.runtime.workers import JobQueue, run_in_worker


class StyleSettings(NamedTuple):
    """The arguments of `FramePipeline.set_style`."""

    style: Style | None = None
    strength: float = 0.0
    plain: bool = False


class StyleCache:
    """Holds `custom_styles`, and encodes each built-in style in a worker when it is first requested."""

    def __init__(self, backend: Backend, custom_styles: Mapping[str, Style]) -> None:
        self._backend, self._styles, self._lock = backend, dict(custom_styles), asyncio.Lock()
        self.names = [*dict.fromkeys([*custom_styles, *BUILT_IN_STYLES])]

    async def load_settings(self, name: str | None, strength: float, plain: bool) -> StyleSettings:
        """Return the settings for the style `name`, or for none. Raises StreamError if it is unknown."""
        if name is not None and (name := normalize_name(name)) not in self.names:
            raise StreamError(f"unknown style {name[:80]!r}; expected one of {self.names}")
        if name is None or strength == 0:
            return StyleSettings()
        if name not in self._styles:
            async with self._lock:
                if name not in self._styles:
                    self._styles[name] = await run_in_worker(
                        JobQueue.LARGE_SETUP, get_built_in_style, name, self._backend.style_weights
                    )
        return StyleSettings(self._styles[name], strength, plain)
