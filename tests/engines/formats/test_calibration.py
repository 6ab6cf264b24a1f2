import json

import pytest

from engines.formats.calibration import load_calibration, save_calibration
from signcast import FormatError

VALID_CALIBRATION = {
    "signcast_calibration": 1,
    "turns": {"leftHand": [0.1, 0, 0]},
    "lengths": {"leftIndexTip": 1.1},
    "places": {"chest": [0, 0.05, 0.12], "chin": [0, -0.06, 0.1], "forehead": [0, 0.1, 0.1]},
}


def test_calibration_with_bom_and_crlf_round_trips(tmp_path):
    (path := tmp_path / "me.json").write_text(
        json.dumps(VALID_CALIBRATION, indent=1), "utf-8-sig", newline="\r\n"
    )
    save_calibration(load_calibration(path), path)
    assert json.loads(path.read_bytes()) == VALID_CALIBRATION


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"signcast_calibration": 2}, "not a version 1 calibration: signcast_calibration is 2; expected 1"),
        ({"turns": {"LeftHand": [0, 0, 0]}}, "'LeftHand' is not a VRM 1.0 bone name"),
        ({"turns": {"leftHand": [5, 0, 0]}}, "leftHand has a value beyond 1 radian"),
        ({"lengths": {"leftHand": 105}}, "leftHand's length is scaled by 105"),
        ({"places": {}}, r"places are \[\]; expected chest, chin, forehead"),
        ({"places": VALID_CALIBRATION["places"] | {"chin": [0, -6, 10]}}, "chin has a value beyond 1 m"),
    ],
)
def test_invalid_version_name_or_range_is_reported(tmp_path, overrides, message):
    (path := tmp_path / "me.json").write_text(json.dumps(VALID_CALIBRATION | overrides), "utf-8")
    with pytest.raises(FormatError, match=rf"me\.json: .*{message}"):
        load_calibration(path)
