"""The case builder of each fuzz target, by name."""

from collections.abc import Callable

from tests.fuzzing import devices, faces, files, http_requests, smplx, spelling, utterances, wire
from tests.fuzzing.campaign import Case

TARGETS: dict[str, Callable[[], list[Case]]] = {
    "bvh": files.build_bvh_cases,
    "gltf": files.build_gltf_cases,
    "fbx": files.build_fbx_cases,
    "fbx-text": files.build_fbx_text_cases,
    "pose": files.build_pose_cases,
    "smplx": smplx.build_smplx_cases,
    "recording": files.build_recording_cases,
    "bone-map": files.build_bone_map_cases,
    "spelling": spelling.build_spelling_cases,
    "face": faces.build_face_cases,
    "calibration": files.build_calibration_cases,
    "utterance": utterances.build_utterance_cases,
    "websocket-hello": wire.build_websocket_hello_cases,
    "websocket-binary": wire.build_websocket_binary_cases,
    "websocket-json": wire.build_websocket_json_cases,
    "websocket-server": wire.build_websocket_server_cases,
    "http": http_requests.build_http_cases,
    "osc": wire.build_osc_packets_cases,
    "osc-windows": wire.build_osc_window_cases,
    "vmc": wire.build_vmc_cases,
    "vmc-device": devices.build_vmc_device_cases,
    "rokoko": devices.build_rokoko_cases,
    "rokoko-lz4": devices.build_rokoko_lz4_cases,
    "xsens": devices.build_xsens_cases,
    "axis": devices.build_axis_cases,
    "vicon": devices.build_vicon_cases,
    "natnet": devices.build_natnet_cases,
    "ifacialmocap": devices.build_ifacialmocap_cases,
    "livelink-face": devices.build_livelink_face_cases,
    "landmarks": devices.build_landmarks_cases,
}
