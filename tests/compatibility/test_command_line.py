"""Every command, flag and choice, and the keys of each `--json` output."""

import json
import re
import sys

import pytest

from tests.compatibility.internals import run_cli
from tests.compatibility.support import find_missing, run_command, start_server

ENGINE_FLAGS = "--precision --engine-cache --weights --style-weights"
CLIP_FLAGS = "--animation --map --signer"
FLAGS = {
    "serve": f"""
        --config --avatar --signer --style --lexicon --demo --viewer --host --port --vmc-in --vmc-out
        --allow-origin --osc-allow --tls-cert --tls-key --fps --delay-ms --max-streams --max-connections
        --exit-if-stuck --log-level --backend {ENGINE_FLAGS}
    """,
    "send": f"--url --loop --window --stride {CLIP_FLAGS}",
    "relay": "--url --host --allow --port --actor --hands --face --signer --mirror --smooth --calibration",
    "record": "-o --output --url --seconds --avatar",
    "retarget": f"""
        --avatar --avatar-map -o --output --format --method --jobs --style --style-strength --plain-style
        --rehearse-style --style-weights --weights {CLIP_FLAGS}
    """,
    "evaluate": f"--avatar --avatar-map --method --json --report --weights {CLIP_FLAGS}",
    "inspect": "--json --picture --save-map --animation --map",
    "profile": f"""
        --url --streams --receivers --seconds --osc --style --find-capacity --budget-ms --json --report
        --trace --backend {ENGINE_FLAGS}
    """,
    "train": f"-o --output --fine-tune --steps --seed {CLIP_FLAGS}",
    "build-engine": ENGINE_FLAGS,
}
# Each choice is appended to its prefix.
CHOICES = {
    "serve --fps=": "50 59.94 60",
    "serve --log-level=": "info warning error",
    "serve --backend=": "auto onnx cuda tensorrt",
    "serve --precision=": "fp32 fp16",
    "serve --vmc-in=0,": "stream=studio rig=anna",
    "serve --vmc-out=127.0.0.1:39539,": """
        stream=studio rig=anna bones=normalized bones=raw thumbs=unity thumbs=vrm1 face=avatar face=arkit
    """,
    "profile --backend=": "auto onnx cuda tensorrt",
    "profile --precision=": "fp32 fp16",
    "build-engine --precision=": "fp32 fp16",
    "retarget --format=": "bvh glb vrma signcast",
    "retarget --method=": "full network solver copy",
    "evaluate --method=": "full network solver copy",
    "train ": "retarget style",
}


def get_help_exit_code(command_line):
    """Return 0 if the values in `command_line` parse. `--help` stops the command before it runs."""
    with pytest.raises(SystemExit) as raised:
        run_cli([*command_line.split(), "--help"])
    return raised.value.code


@pytest.mark.parametrize("command", FLAGS)
def test_flags(command, capsys, monkeypatch):
    monkeypatch.setenv("PYTHON_COLORS", "0")
    assert get_help_exit_code(command) == 0
    listed = re.findall(r"^  (-[\w-]+)(?:, (-[\w-]+))?", capsys.readouterr().out, re.MULTILINE)
    assert not find_missing(FLAGS[command], (flag for flags in listed for flag in flags))


@pytest.mark.parametrize("prefix", CHOICES)
def test_choices(prefix):
    assert get_help_exit_code(f"{prefix}unknown") == 2
    assert not [choice for choice in CHOICES[prefix].split() if get_help_exit_code(prefix + choice) != 0]


def test_version_flag():
    assert re.fullmatch(r"signcast \d\S+\n", run_command("--version"))


def test_run_server_script():
    with start_server("--port=0", command=(sys.executable, "run_server.py"), subcommand=()) as server:
        assert json.loads(server.fetch_text("/healthz"))["status"] == "ok"


def test_inspect_json_keys(release_directory):
    keys = """
        bones joints frames fps metres_per_unit up facing rest_pose rests_in_t_pose arm_length_m hand_length_m
        height_m surface face_shapes face_curves cannot_sign missing
    """
    assert not find_missing(
        keys, json.loads(run_command("inspect", release_directory / "avatar.glb", "--json"))
    )


def test_evaluate_json_keys(release_directory):
    clip_path, avatar_path = release_directory / "signing.signcast", release_directory / "avatar.glb"
    report = json.loads(run_command("evaluate", clip_path, "--avatar", avatar_path, "--json"))
    metric_keys = """
        contact_mm pinch_mm handshape_deg palm_deg place_percent jerk_ratio velocity_r body_gap_percent
        inside_percent
    """
    assert not find_missing("clips frames notes copy full worst", report)
    assert not find_missing(metric_keys, report["copy"].keys() & report["full"].keys())
    assert not find_missing("clip frame fault mm", report["worst"][0])
    assert not find_missing("contact pinch", (entry["fault"] for entry in report["worst"]))


def test_profile_json_keys(release_directory, tmp_path):
    """The profiler forwards the backend flags to its own server, which would reject a renamed one."""
    output = run_command(
        "profile",
        "--json",
        "--streams=1",
        "--seconds=0.3",
        "--backend=onnx",
        "--precision=fp32",
        f"--engine-cache={tmp_path}",
        f"--weights={release_directory / 'retarget.safetensors'}",
        f"--style-weights={release_directory / 'style.safetensors'}",
    )
    report = json.loads(output)
    keys = """
        streams receivers seconds fps on_time_fraction frames dropped latency_ms stages_ms jitter_ms
        cpu_percent memory_mb
    """
    assert not find_missing(keys, report)
    assert not find_missing("decode wait inference encode send", report["stages_ms"])
    for percentiles in (report["latency_ms"], report["jitter_ms"], *report["stages_ms"].values()):
        assert not find_missing("p50 p99 p99.9 worst", percentiles)
