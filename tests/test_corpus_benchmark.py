"""The corpus benchmark flags each visible fault, attributes it to its origin, and passes clean motion."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from benchmarks.corpus import check_corpus, flag_source
from engines.evaluation.metrics import JointTrajectories
from signcast import save
from tests.support.rigs import slice_clip


@pytest.mark.parametrize(
    ("kind", "bone", "degrees"),
    [
        ("not upright", "hips", (90, 0, 0)),
        ("jump", "leftUpperArm", (0, 0, 60)),
        ("joint range", "leftIndexIntermediate", (0, 0, 60)),
    ],
)
def test_flag_origin_depends_on_the_independent_reader(short, kind, bone, degrees):
    rotations = short.rotations.copy()
    rotations[5:8, short.rig.bones[bone]] = Rotation.from_euler("xyz", degrees, degrees=True).as_quat()
    faulty = replace(short, rotations=rotations)
    for file_clip, origin in ((faulty, "capture"), (short, "reading")):
        assert (origin, kind) in {
            flag[:2] for flag in flag_source(faulty, JointTrajectories(file_clip).points)
        }


@pytest.mark.usefixtures("peer")
@pytest.mark.parametrize("suffix", [".bvh", ".glb"])
def test_generated_clip_matches_three_js_and_has_no_flags(signing, avatar, tmp_path, suffix):
    save(slice_clip(signing, 0, 40), path := tmp_path / f"clip{suffix}")
    clip_count, counts, errors_mm = check_corpus([path], {"avatar": avatar}, tmp_path / "sheet")
    assert (clip_count, counts) == (1, {})
    assert np.max([*errors_mm.values()]) < 0.1
    assert (tmp_path / "sheet-1.png").exists()
