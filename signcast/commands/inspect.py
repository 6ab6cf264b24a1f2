"""Show how a file's skeleton maps onto the humanoid, and what its blend shapes mean."""

import argparse
import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from engines.common.file_io import write_atomically
from engines.common.types import Array
from engines.face.conventions import CONVENTIONS
from engines.formats.bone_map_file import write_map_file
from engines.formats.registry import load
from engines.motion import humanoid
from engines.motion import quaternion as quat
from engines.motion.clip import Clip
from engines.motion.rig import Rig
from engines.motion.rig_limitations import list_rig_limitations
from signcast.commands import options


def configure_parser(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="a clip or an avatar")
    add("--json", action="store_true", help="print JSON")
    add("--picture", type=Path, metavar="FILE.png", help="draw the rest pose, the bones and the body surface")
    add("--face", action="store_true", help="also list the blend shapes that are matched by name")
    add("--face-picture", type=Path, metavar="FILE.png", help="draw each blend shape, with its meaning")
    add("--save-map", type=Path, metavar="FILE.json", help="write the bone and face map, to edit for --map")
    options.add_file_arguments(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Print the file's summary, and write the pictures and `--save-map`."""
    output_paths = [arguments.picture, arguments.face_picture, arguments.save_map]
    options.check_no_overwrite(filter(None, output_paths), [arguments.file])
    clip = load(
        arguments.file,
        animation=arguments.animation,
        bone_map=arguments.map,
        smplx_model=arguments.smplx_model,
    )
    if arguments.picture:
        from engines.visualization.rig_diagram import render_rig_diagram  # Pillow is slow to import.

        with write_atomically(arguments.picture) as temporary_path:
            render_rig_diagram(clip.rig).save(temporary_path, "PNG")
    if arguments.face_picture:
        from engines.visualization.face_sheet import render_face_sheet

        with write_atomically(arguments.face_picture) as temporary_path:
            render_face_sheet(clip.rig).save(temporary_path, "PNG")
    if arguments.save_map:
        with write_atomically(arguments.save_map) as temporary_path:
            temporary_path.write_bytes(write_map_file(clip.rig, clip.face))
    summary = _build_summary(clip)
    if arguments.json:
        print(json.dumps(summary, indent=2))
        return
    # Quoted, so that a joint's name cannot send escape codes to the terminal.
    joint_names, limitations = (
        {bone: json.dumps(name) for bone, name in summary.pop("bones").items()},
        summary.pop("cannot_sign"),
    )
    summary["reference_frames"] = ", ".join(map(str, summary["reference_frames"])) or None
    summary["missing"] = ", ".join(summary["missing"]) or "none"
    for key in ("animations", "played_animations"):
        summary[key] = ", ".join(map(json.dumps, summary[key])) or None
    summary |= {key: len(summary[key]) for key in ("face_shapes", "face_curves")}
    face = summary.pop("face")
    if face:
        origins = Counter(entry["matched_by"] if entry["meaning"] else "nothing" for entry in face.values())
        summary["face_matched_by"] = ", ".join(f"{origin} {count}" for origin, count in origins.items())
    for table in (summary, joint_names):
        print("".join(f"{key:25}{value}\n" for key, value in table.items() if value is not None))
    for name, entry in face.items():
        if arguments.face or entry["matched_by"] not in CONVENTIONS:
            print(_format_face_entry(name, entry))
    print(*limitations, sep="\n")


def _build_summary(clip: Clip) -> dict[str, Any]:
    rig, body = clip.rig, clip.rig.body
    up, facing = quat.rotate(quat.inverse(rig.upright), np.array([quat.Y, quat.Z]))
    return {
        "bones": {bone: rig.names[joint] for bone, joint in rig.bones.items()},
        "joints": len(rig),
        "frames": len(clip),
        "reference_frames": [*clip.reference_frames],
        "fps": clip.fps if len(clip) else None,
        "animations": [*clip.animation_names],
        "played_animations": [*clip.played_animation_names],
        "metres_per_unit": rig.metres_per_unit,
        "up": _format_axis(up),
        "facing": _format_axis(facing),
        "rest_pose": "worked out from the motion" if rig.rest_is_recovered else "the file's own",
        "rests_in_t_pose": body.rests_in_t_pose,
        "arm_length_m": round(body.arm_length * rig.metres_per_unit, 4),
        "hand_length_m": round(body.hand_length * rig.metres_per_unit, 4),
        "height_m": round(rig.surface.height * rig.metres_per_unit, 3),
        "surface": "fitted to the skin" if rig.skin else "estimated from the skeleton",
        "face_shapes": [*rig.face_names],
        "face_curves": [*clip.face],
        "face": {name: _describe_shape(rig, name) for name in (*rig.face_names, *clip.face)},
        "cannot_sign": list_rig_limitations(rig),
        "missing": [bone for bone in humanoid.BONES if bone not in rig.bones],
    }


def _describe_shape(rig: Rig, name: str) -> dict[str, Any]:
    meaning = rig.face_semantics.get_meaning(name)
    return {
        "meaning": meaning.to_arkit_names(),
        "matched_by": meaning.convention or meaning.origin,
        "confidence": round(meaning.confidence, 2),
        "part_of": meaning.part_of or None,
        "candidate": meaning.candidate or None,
    }


def _format_face_entry(name: str, entry: dict[str, Any]) -> str:
    text = " + ".join(key if weight == 1 else f"{weight:g} {key}" for key, weight in entry["meaning"].items())
    text = text or "unmapped" + (f", most like {entry['candidate']}" if entry["candidate"] else "")
    text += f", part of {json.dumps(entry['part_of'])}" if entry["part_of"] else ""
    return f"{json.dumps(name):40} {entry['matched_by']:18}{entry['confidence']:>5.0%}  {text}"


def _format_axis(direction: Array) -> str:
    axis = int(np.abs(direction).argmax())
    return "-+"[int(direction[axis] > 0)] + "XYZ"[axis]
