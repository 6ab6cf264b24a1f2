"""Renders the picture in docs/style.md: two frames of generated signing on the built-in avatar, unstyled
and in each built-in style."""

import sys

from PIL import Image, ImageDraw, ImageFont

import signcast
from engines.character import GENERATED_AVATAR_PATH
from engines.evaluation.metrics import JointTrajectories
from engines.motion import quaternion as quat
from engines.procedural.bodies import SIGNER, build_rig
from engines.procedural.signing import generate_clip
from engines.style.presets import BUILT_IN_STYLES
from engines.visualization.renderer import AvatarRenderer

TILE_PIXELS, HEADER_PIXELS = 200, 30
_MIN_RAISED_HEIGHT = -0.45


def main(path: str, seed: int = 5) -> None:
    """Write the picture to `path`, from the clip that `seed` generates."""
    source = generate_clip(build_rig(SIGNER), seed, sign_count=8)
    avatar, trajectories = signcast.load(GENERATED_AVATAR_PATH).rig, JointTrajectories(source)
    hand_gaps = quat.length(trajectories.compute_inter_hand_vectors()).min(axis=(1, 2))
    are_both_raised = trajectories.wrists[..., 1].min(axis=1) > _MIN_RAISED_HEIGHT
    frames = int((hand_gaps * are_both_raised).argmax()), int(hand_gaps.argmin())
    styles, renderer = [None, *BUILT_IN_STYLES], AvatarRenderer(avatar)
    image = Image.new("RGB", (TILE_PIXELS * len(styles), TILE_PIXELS * len(frames) + HEADER_PIXELS), "white")
    for column, style in enumerate(styles):
        clip = signcast.retarget(source, avatar, style=style)
        for row, frame in enumerate(frames):
            pose = signcast.Pose(clip.rotations[frame], clip.root[frame])
            image.paste(
                renderer.render_views(pose, [0], TILE_PIXELS),
                (column * TILE_PIXELS, HEADER_PIXELS + row * TILE_PIXELS),
            )
        label_position = (column + 0.5) * TILE_PIXELS, HEADER_PIXELS / 2
        ImageDraw.Draw(image).text(
            label_position, style or "no style", "black", ImageFont.load_default(18), "mm"
        )
    image.quantize(128).save(path, optimize=True)


if __name__ == "__main__":
    main(sys.argv[1])
