import json
from pathlib import Path

import pytest

import signcast
from signcast.cli import main
from tests.support.rigs import add_skin, encode_skinned_glb, slice_clip

CLIP = "a&lt;b.bvh"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, signing, avatar):
    monkeypatch.chdir(tmp_path)
    signcast.save(slice_clip(signing, 0, 200), CLIP)
    Path("avatar.glb").write_bytes(encode_skinned_glb(add_skin(avatar)))
    Path("signer.glb").write_bytes(encode_skinned_glb(add_skin(signing.rig)))


def run_evaluate(capsys, *options):
    assert main(["evaluate", CLIP, "--avatar", "avatar.glb", "--json", *options]) == 0
    return json.loads(capsys.readouterr().out)


def test_metrics_are_compared_with_copy(capsys):
    summary = run_evaluate(capsys, "--signer", "signer.glb")
    assert (summary["frames"], summary["notes"]) == (200, [])
    assert summary["full"]["contact_mm"] < 3 < 30 < summary["copy"]["contact_mm"]
    assert summary["full"]["body_gap_percent"] is not None
    assert main(["evaluate", CLIP, "--avatar", "avatar.glb", "--signer", "signer.glb"]) == 0
    row = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("Contact"))
    assert row.split()[2] == f"{summary['copy']['contact_mm']:.1f}"
    assert row.split()[4:] == [f"{summary['p95']['full']['contact_mm']:.1f}", "up", "to", "3", "pass"]
    assert not any(check["estimated"] for check in summary["checks"].values())


def test_failure_has_a_range_and_advice(capsys):
    summary = run_evaluate(capsys, "--method", "copy")
    assert not summary["passed"]
    assert summary["checks"]["contact_mm"] == {
        "status": "fail",
        "estimated": False,
        "advice": "Use --method full, which keeps contacts.",
        "min": None,
        "max": 3,
    }
    assert summary["checks"]["handshape_deg"]["status"] == "pass"


def test_clip_on_its_own_rig_passes_with_no_faults(capsys):
    options = (
        "--avatar",
        "signer.glb",
        "--signer",
        "signer.glb",
        "--method",
        "copy",
        "--report",
        "report.html",
    )
    summary = run_evaluate(capsys, *options)
    assert (summary["passed"], summary["faults"]) == (True, [])
    assert "<img" not in Path("report.html").read_text()


def test_unavailable_metric_is_null_with_a_note(capsys):
    summary = run_evaluate(capsys)
    assert summary["full"]["body_gap_percent"] is None
    assert "--signer" in summary["notes"][0]
    checks = summary["checks"]
    assert checks["body_gap_percent"]["status"] == checks["skin_gap_mm"]["status"] == "not measured"
    assert checks["inside_percent"]["estimated"] and checks["penetration_percent"]["estimated"]
    assert not checks["contact_mm"]["estimated"]


def test_report_shows_curves_and_worst_frames_and_escapes_names(capsys, browser, avatar):
    offsets = avatar.offsets.copy()
    offsets[avatar.bones["leftUpperArm"]] *= 8  # No method can bring these hands together.
    wide_avatar = signcast.Rig(avatar.names, avatar.parents, offsets, avatar.rest_rotations, ends=avatar.ends)
    Path("avatar.glb").write_bytes(encode_skinned_glb(add_skin(wide_avatar)))
    worst = run_evaluate(capsys, "--report", "report.html")["faults"]
    page = browser.new_page()
    page.goto(Path("report.html").resolve().as_uri())
    assert page.locator("h3").first.inner_text().startswith(f"{CLIP}, frame {worst[0]['frame']}")
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) == 3 * len(worst) > 0
    assert min(widths) > 0
    assert page.locator("polyline").count() == 3
    assert page.locator(".verdict").inner_text().strip().startswith("FAIL")
    assert "arms may be too short" in page.locator(".verdict").inner_text()


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--report", "avatar.glb"], "overwrite an input"),
        (["--weights", "none.safetensors"], "no such weights"),
    ],
)
def test_invalid_options_are_reported(capsys, options, expected_message):
    assert main(["evaluate", CLIP, "--avatar", "avatar.glb", *options]) == 1
    assert expected_message in capsys.readouterr().err
