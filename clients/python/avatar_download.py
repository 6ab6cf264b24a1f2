"""Gets the mesh of one of a server's avatars, which a stream does not carry."""

import urllib.request
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote, urljoin

from clients.python.connection import get_default_token
from clients.python.reconnection import log
from engines.common.errors import SigncastError
from engines.common.file_io import normalize_name
from engines.formats.bone_map_file import read_map_file, write_map_file
from engines.formats.limits import MAX_FILE_BYTES
from engines.formats.registry import read_clip
from engines.motion.rig import Rig

_TIMEOUT_SECONDS = 10
_NO_MESH_WARNING = "the GLB will have no mesh (%s): to include one, pass the avatar's file as --avatar"


def download_avatar(stream_url: str, name: str) -> bytes | None:
    """Return the file of the avatar `name` on the server of `stream_url`, or warn and return None."""
    url = urljoin("http" + stream_url[2:], "../avatars/" + quote(normalize_name(name), safe=""))
    request = urllib.request.Request(url)
    if token := get_default_token():
        request.add_unredirected_header("Authorization", f"Bearer {token}".encode().decode("latin-1"))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(request, timeout=_TIMEOUT_SECONDS) as response:
            return response.read(MAX_FILE_BYTES)
    except (OSError, HTTPException) as error:
        log.warning(_NO_MESH_WARNING, f"{url}: {error}")
        return None


def read_avatar(data: bytes, streamed_rig: Rig) -> Rig | None:
    """Return the rig in the GLB or FBX `data`. Unless it matches `streamed_rig`, warn and return None."""
    file_name = "avatar.glb" if data.startswith(b"glTF") else "avatar.fbx"
    try:
        with TemporaryDirectory() as directory:  # Empty, so that the file can refer to no local one.
            bone_names = read_map_file(write_map_file(streamed_rig)).bones
            rig = read_clip(data, Path(directory, file_name), bone_names).rig
    except SigncastError as error:
        log.warning(_NO_MESH_WARNING, error)
        return None
    if rig.has_same_skeleton(streamed_rig):
        return rig
    log.warning(_NO_MESH_WARNING, "the server has none on this skeleton")
    return None
