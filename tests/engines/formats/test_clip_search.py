import pytest

from engines.formats.clip_search import find_clips
from signcast import FormatError


def test_search_is_recursive_and_skips_avatars_and_hidden_files(tmp_path):
    for name in ("b.BVH", "a/c.glb", "avatar.vrm", "._b.bvh", ".cache/d.bvh", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_clips(tmp_path) == [tmp_path / "a/c.glb", tmp_path / "b.BVH"]


def test_directory_without_clips_is_reported(tmp_path):
    with pytest.raises(FormatError, match=r"no clips in the directory; expected \.bvh"):
        find_clips(tmp_path)
