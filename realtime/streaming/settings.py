"""The configuration of a server."""

import ssl
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from engines.backends.factory import get_default_backend
from engines.backends.interface import Backend
from engines.common.file_io import normalize_name
from engines.motion.rig import Rig
from engines.style.encoding import Style
from engines.synthesis.lexicon import Lexicon
from engines.synthesis.sign import Sign
from realtime.playback.pacing import Pacing
from realtime.protocols.types import DEFAULT_HOST, DEFAULT_PORT, DEFAULT_STREAM, UnknownAvatarError
from realtime.protocols.vmc_writer import Dialect
from realtime.runtime.admission import Limits
from realtime.runtime.auth import Network, Tokens


@dataclass(frozen=True)
class VmcIn:
    """One --vmc-in option."""

    port: int
    stream: str = DEFAULT_STREAM
    signer: Rig | None = None


@dataclass(frozen=True)
class VmcOut:
    """One --vmc-out option."""

    host: str
    port: int
    stream: str = DEFAULT_STREAM
    avatar: Rig | None = None
    dialect: Dialect = field(default_factory=Dialect)
    idle: bool = False
    anchor: bool = False


@dataclass(frozen=True)
class Settings:
    """The options of `signcast serve`, with their files loaded."""

    avatars: Mapping[str, Rig]
    """By the name that receivers ask for, from `normalize_name`; the first is the default."""
    signer: Rig | None = None
    host: str = DEFAULT_HOST
    port: int = DEFAULT_PORT
    vmc_in: Sequence[VmcIn] = ()
    vmc_out: Sequence[VmcOut] = ()
    origins: Sequence[str] = ()
    pages: Mapping[str, Path] = field(default_factory=dict)
    """Directories of web files, by the path that they are served under."""
    demo: bool = False
    backend: Backend = field(default_factory=get_default_backend)
    pacing: Pacing = field(default_factory=Pacing)
    lexicon: Lexicon | None = None
    idle: Sign | None = None
    """The clip that idle avatars loop, instead of generated motion."""
    tokens: Tokens = field(default_factory=Tokens)
    tls: ssl.SSLContext | None = None
    osc_senders: Sequence[Network] = ()
    """If there are any, OSC from anywhere else is dropped."""
    styles: Mapping[str, Style] = field(default_factory=dict)
    """Custom styles, offered in addition to the built-in ones."""
    limits: Limits = field(default_factory=Limits)

    def get_avatar(self, name: str | None) -> Rig:
        """Return the avatar `name`, or the first for None, or raise UnknownAvatarError."""
        if name is None:
            return next(iter(self.avatars.values()))
        if (name := normalize_name(name)) not in self.avatars:
            raise UnknownAvatarError(f"unknown avatar {name[:80]!r}; expected one of {list(self.avatars)}")
        return self.avatars[name]
