"""Installs Google's MediaPipe Holistic (Apache-2.0), which the camera page runs and the wheel omits."""

import hashlib
import json
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import platformdirs

from engines.common.errors import SigncastError
from engines.common.file_io import write_atomically

TRACKER_URL_PREFIX = "/holistic/"
_PACKAGE, _VERSION = "@mediapipe/holistic", "0.5.1675471629"
# The page's entry script is last, so an interrupted installation counts as none.
_SHA256_BY_FILE = {
    "holistic.binarypb": "734d540f71eba9cb9cc6989a61219c2449cd3af0c2c857956db94281a5dcfe08",
    "holistic_solution_packed_assets.data": (
        "743ef881d77fb8fb8e831bd49e72e97c2ad5560803c76617157ccfcfebc5ca9d"
    ),
    "holistic_solution_packed_assets_loader.js": (
        "18913dfbb3f6c8d0196ba3bdc4bceb6d89b8bada64bec599e5a87430448cfa94"
    ),
    "holistic_solution_simd_wasm_bin.js": "5592f62878a0d4b65712d1630e605fb4f4affa58b324527a00b089aba17ea74d",
    "holistic_solution_simd_wasm_bin.wasm": (
        "8c38692bf8150f7e6c109214454b14c4edcb3601086b9ee05c72e75f31c9c358"
    ),
    "pose_landmark_full.tflite": "e9a5c5cb17f736fafd4c2ec1da3b3d331d6edbe8a0d32395855aeb2cdfd64b9f",
    "holistic.js": "72597af8603eef62a1a4f375b6edd99eab050d8ff42ee9b9eb4b41d936a3d23c",
}


def get_tracker_directory() -> Path:
    """Return the directory of the installed tracker, which may not exist."""
    return platformdirs.user_data_path("signcast", appauthor=False) / f"holistic-{_VERSION}"


def copy_tracker_files(package_directory: Path, output_directory: Path) -> None:
    """Copy the tracker from its unpacked npm package. Raise SigncastError, copying nothing, if it differs."""
    contents = {name: (package_directory / name).read_bytes() for name in _SHA256_BY_FILE}
    for name, expected in _SHA256_BY_FILE.items():
        if (actual := hashlib.sha256(contents[name]).hexdigest()) != expected:
            raise SigncastError(f"{name} has the SHA-256 {actual}; {_PACKAGE} {_VERSION} has {expected}")
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, data in contents.items():
        with write_atomically(output_directory / name) as temporary_path:
            temporary_path.write_bytes(data)


def download_tracker_files(output_directory: Path) -> None:
    """Fetch the package with npm or else Deno, which run none of its code, and copy the tracker from it."""
    if npm := shutil.which("npm"):
        command = [npm, "install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline"]
    elif find_spec("deno"):
        command = [sys.executable, "-m", "deno", "install"]
    else:
        raise SigncastError('the download needs npm, or the camera extra: run `pip install ".[camera]"`')
    with TemporaryDirectory() as directory:
        Path(directory, "package.json").write_text(json.dumps({"dependencies": {_PACKAGE: _VERSION}}))
        if subprocess.run(command, cwd=directory).returncode:
            raise SigncastError(f"cannot download {_PACKAGE}; without the npm registry, use --from DIRECTORY")
        copy_tracker_files(Path(directory, "node_modules", _PACKAGE), output_directory)
