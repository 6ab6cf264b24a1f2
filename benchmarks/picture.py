"""Draws the README's picture: a generated sign on the signer, copied to an avatar, and retargeted."""

import sys

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import signcast
from engines.evaluation.metrics import JointTrajectories
from engines.motion import quaternion as quat
from engines.procedural.bodies import AVATAR, SIGNER, build_rig
from engines.procedural.signing import generate_clip
from engines.visualization.renderer import AvatarRenderer

PANEL_PIXELS, TITLE_PIXELS = 300, 36


def main(output_path: str, seed: int = 5) -> None:
    """Save the frame of `seed`'s clip in which the hands are closest to each other as `output_path`."""
    source, avatar = generate_clip(build_rig(SIGNER), seed, sign_count=8), build_rig(AVATAR)
    gaps = quat.length(JointTrajectories(source).compute_inter_hand_vectors()).min(axis=(1, 2))
    frame_index = int(np.argmin(gaps))
    clips = {"Signer": source, "Copied rotations": signcast.retarget(source, avatar, "copy")}
    clips["Signcast"] = signcast.retarget(source, avatar)
    image = Image.new("RGB", (PANEL_PIXELS * len(clips), PANEL_PIXELS + TITLE_PIXELS), "white")
    for column, (title, clip) in enumerate(clips.items()):
        pose = signcast.Pose(clip.rotations[frame_index], clip.root[frame_index])
        image.paste(
            AvatarRenderer(clip.rig).render_views(pose, pixels=PANEL_PIXELS),
            (column * PANEL_PIXELS, TITLE_PIXELS),
        )
        title_centre = (column + 0.5) * PANEL_PIXELS, TITLE_PIXELS / 2
        ImageDraw.Draw(image).text(title_centre, title, "black", ImageFont.load_default(20), "mm")
    image.quantize(128).save(output_path, optimize=True)


if __name__ == "__main__":
    main(sys.argv[1])
