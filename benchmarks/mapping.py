"""Maps every rig in some directories with and without joint names and VRM tables; counts mismatches."""

import sys
from pathlib import Path
from unittest.mock import patch

import signcast
from engines.common.errors import SigncastError
from engines.formats.registry import READABLE_SUFFIXES
from engines.motion.bone_names import JointName


def load_bone_map(path: Path) -> set[tuple[str, str]]:
    """Return the (bone name, joint name) pairs of the rig in `path`."""
    rig = signcast.load(path).rig
    return {(bone, rig.names[joint]) for bone, joint in rig.bones.items()}


def load_bone_map_without_names(path: Path) -> set[tuple[str, str]]:
    """As `load_bone_map`, but mapped from geometry alone."""
    with (
        patch.object(JointName, "parse", return_value=JointName.parse("node0")),
        patch("engines.formats.gltf.reader._read_vrm_bones", return_value={}),
    ):
        return load_bone_map(path)


def main(directories: list[str]) -> None:
    """Print the mismatched bones of each file below `directories`, and the totals."""
    paths = sorted(
        path
        for directory in directories
        for path in Path(directory).rglob("*")
        if path.suffix in READABLE_SUFFIXES
    )
    bone_count = mismatch_count = rejected_count = 0
    for path in paths:
        try:
            expected, actual = load_bone_map(path), load_bone_map_without_names(path)
        except SigncastError as error:
            print(error)
            rejected_count += 1
            continue
        if mismatches := {bone for bone, _ in expected ^ actual}:
            print(path.name, *sorted(mismatches))
        bone_count, mismatch_count = bone_count + len(expected), mismatch_count + len(mismatches)
    print(f"{len(paths)} files, {rejected_count} rejected: {mismatch_count} of {bone_count} bones differ")


if __name__ == "__main__":
    main(sys.argv[1:])
