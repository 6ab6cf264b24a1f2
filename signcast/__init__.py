"""Signcast drives sign-language avatars in real time, and keeps the sign on any body."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "BackendError",
    "Clip",
    "Director",
    "FormatError",
    "Marker",
    "MotionError",
    "Pose",
    "Receiver",
    "Retargeter",
    "Rig",
    "RigError",
    "SigncastError",
    "Source",
    "StreamError",
    "compose",
    "load",
    "load_backend",
    "retarget",
    "save",
]

# Each name is imported on first use, so that a command or a worker process loads only what it needs.
_MODULES_BY_NAME = {
    "BackendError": "engines.common.errors",
    "Clip": "engines.motion.clip",
    "Director": "clients.python.director",
    "FormatError": "engines.common.errors",
    "Marker": "engines.motion.clip",
    "MotionError": "engines.common.errors",
    "Pose": "engines.motion.clip",
    "Receiver": "clients.python.receiver",
    "Retargeter": "engines.retarget.retargeter",
    "Rig": "engines.motion.rig",
    "RigError": "engines.common.errors",
    "SigncastError": "engines.common.errors",
    "Source": "clients.python.source",
    "StreamError": "realtime.protocols.types",
    "compose": "engines.synthesis.composition",
    "load": "engines.formats.registry",
    "load_backend": "engines.retarget.backend_selection",
    "retarget": "engines.retarget.retargeter",
    "save": "engines.formats.registry",
}

if TYPE_CHECKING:
    from clients.python.director import Director
    from clients.python.receiver import Receiver
    from clients.python.source import Source
    from engines.common.errors import BackendError, FormatError, MotionError, RigError, SigncastError
    from engines.formats.registry import load, save
    from engines.motion.clip import Clip, Marker, Pose
    from engines.motion.rig import Rig
    from engines.retarget.backend_selection import load_backend
    from engines.retarget.retargeter import Retargeter, retarget
    from engines.synthesis.composition import compose
    from realtime.protocols.types import StreamError
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES_BY_NAME:
            raise AttributeError(f"module 'signcast' has no attribute {name!r}")
        return globals().setdefault(name, getattr(import_module(_MODULES_BY_NAME[name]), name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
