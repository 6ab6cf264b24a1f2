"""The Unity package's engine layer, compiled and run against a mock of the Unity API."""

import json
import subprocess

from tests.clients.cores import HARNESS_DIRECTORY, compile_csharp
from tests.support.servers import run_test_server
from tests.support.toolchains import ROOT


def test_clip_is_sampled_over_the_initial_pose_and_changes_nothing(avatar, tmp_path):
    package_sources = (ROOT / "clients/unity").rglob("*.cs")
    command = compile_csharp([*package_sources, *HARNESS_DIRECTORY.glob("Unity*.cs")], tmp_path)
    with run_test_server({"a": avatar}) as server:
        output = subprocess.check_output([*command, server.get_url()], text=True, timeout=30)
    while_sampling, afterwards = map(json.loads, output.splitlines())
    assert while_sampling == {"animated_joint": 0.5, "other_joint": 0, "accessory": 0.5, "blend_shape": 50}
    assert afterwards == {"animated_joint": 0.25, "other_joint": 0.25, "accessory": 0, "blend_shape": 25}
