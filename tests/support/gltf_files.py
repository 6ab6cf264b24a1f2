"""Generates glTF files for tests."""

import numpy as np

from tests.support.rigs import build_gltf_nodes, encode_glb, pack_accessors


def write_glb_file(path, contents, binary=b""):
    """Write the JSON `contents` and the buffer `binary` to `path` as a GLB, and return `path`."""
    path.write_bytes(encode_glb(contents, binary))
    return path


def append_accessor(contents, binary, rows):
    """Add `rows` to `contents` as a float accessor, and return its index and the extended buffer."""
    data, entries = pack_accessors([np.ascontiguousarray(rows, "<f4")])
    views, accessors = contents.setdefault("bufferViews", []), contents.setdefault("accessors", [])
    accessors.append(entries["accessors"][0] | {"bufferView": len(views)})
    views.append(entries["bufferViews"][0] | {"byteOffset": len(binary)})
    contents["buffers"] = [{"byteLength": len(binary + data)}]
    return len(accessors) - 1, binary + data


def write_animated_glb(path, clip, channels=None, contents=None, binary=b""):
    """Write `clip`, whose first joint is the hips, to `path` as a GLB, and return `path`.

    `channels` holds further keys [T, 3] by (joint index, "translation" or "scale"). `contents` and `binary`
    are the file to add the animation to; by default, the nodes of `clip.rig`.
    """
    contents = contents or {"nodes": build_gltf_nodes(clip.rig), "scenes": [{"nodes": [0]}]}
    tracks = {(joint, "rotation"): clip.rotations[:, joint] for joint in range(len(clip.rig))}
    tracks |= {(0, "translation"): clip.root} | (channels or {})
    times, binary = append_accessor(contents, binary, np.arange(len(clip)) / clip.fps)
    animation = {"samplers": [], "channels": []}
    for index, ((node, target), keys) in enumerate(tracks.items()):
        output, binary = append_accessor(contents, binary, keys)
        animation["samplers"].append({"input": times, "output": output})
        animation["channels"].append({"sampler": index, "target": {"node": node, "path": target}})
    return write_glb_file(path, contents | {"animations": [animation]}, binary)
