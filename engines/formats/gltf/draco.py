"""Decodes Draco meshes. The decoder allocates whatever a header declares, so the header is checked first."""

from typing import Any

from engines.common.errors import FormatError
from engines.common.file_io import sanitize_error_message
from engines.formats.gltf.draco_header import charge_declared_size
from engines.formats.limits import MemoryBudget


def decode_draco(data: bytes, budget: MemoryBudget) -> Any:
    """Return the DracoPy mesh in `data`, after charging its declared size to `budget`."""
    import DracoPy  # Imported lazily: it is large and rarely needed.

    charge_declared_size(data, budget)
    try:
        mesh = DracoPy.decode(data)
    except (DracoPy.FileTypeException, RuntimeError, MemoryError) as error:
        raise FormatError(f"the Draco mesh is corrupt: {sanitize_error_message(error)}") from None
    if not isinstance(mesh, DracoPy.DracoMesh):
        raise FormatError("the Draco data is a point cloud; expected a triangle mesh")
    return mesh
