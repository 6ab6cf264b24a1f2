"""The only undocumented names that these tests import. Update this module when they move or are renamed."""

from engines.formats.gltf.schema import Contents as GltfSchemaRoot
from engines.retarget.frame_stages import get_network_model
from signcast.cli import main as run_cli

__all__ = ["GltfSchemaRoot", "get_network_model", "run_cli"]
