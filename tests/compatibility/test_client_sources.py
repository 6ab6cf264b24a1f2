"""The JavaScript, C# and C++ names that users' code, scenes and assets refer to, read from the sources."""

import json
import re

import pytest

from tests.compatibility.support import FIXTURE_DIRECTORY, REPOSITORY_ROOT, find_missing

WEB_DIRECTORY, UNITY_DIRECTORY, UNREAL_DIRECTORY = (
    REPOSITORY_ROOT / "clients" / name for name in ("web", "unity", "unreal")
)
# By class: its UPROPERTY names, and its UFUNCTION names with their parameters, which name Blueprint pins.
UNREAL_MEMBERS = {
    "USigncastCharacter": (
        "Body OtherMeshes bArkitFace BoneNames BoneParents ReferencePose Declaration",
        {"Bake": ""},
    ),
    "USigncastComponent": (
        "Url Token Character Subject OnGloss OnCaption OnStateChanged OnEnded",
        {
            "PlayGlosses": "Glosses Caption bInterrupt",
            "PlayClip": "Animation Caption bInterrupt",
            "Cancel": "",
            "SetSpeed": "Speed",
            "SetStyle": "Style Strength",
            "GetState": "",
            "GetLatencyMs": "",
        },
    ),
    "USigncastSourceFactory": ("", {}),
}


def read_code(*paths):
    """Return the concatenated text of `paths` without its comments."""
    text = "\n".join(path.read_text("utf-8") for path in paths)
    return re.sub(r"/\*.*?\*/|(?<!:)//[^\n]*", "", text, flags=re.DOTALL)


def find_source(paths, pattern):
    """Return the code of the one file among `paths` that matches `pattern`."""
    (code,) = (code for path in paths if re.search(pattern, code := read_code(path)))
    return code


def find_javascript_source(pattern):
    return find_source([*WEB_DIRECTORY.glob("core/*.js"), *WEB_DIRECTORY.glob("three/*.js")], pattern)


def find_javascript_members(code):
    """Return the names of public methods, getters and fields, and of properties assigned to `this`."""
    return re.findall(r"^  (?:get |async )?(\w+)(?:\(.*\{$| =|;)", code, re.MULTILINE) + re.findall(
        r"this\.(\w+) = ", code
    )


def find_csharp_members(code):
    return re.findall(r"\bpublic [^=(;{\n]*?(\w+)\s*[=(;{]", code)


def find_parameter_names(parameters):
    """Return the names in a C# or C++ parameter list."""
    return re.findall(r"(\w+)\s*(?:=[^,]*)?(?:,|$)", parameters)


def test_javascript_exports():
    package = json.loads((WEB_DIRECTORY / "package.json").read_text())
    assert package["name"] == "signcast"
    index = read_code(WEB_DIRECTORY / package["exports"]["."]["default"])
    exported = re.findall(r"(\w+)\s*(?:,|$)", ",".join(re.findall(r"export \{(.*?)\}", index, re.DOTALL)))
    assert not find_missing("SigningAvatar Client decodeFrame", exported)


def test_javascript_client_members_and_events():
    code = find_javascript_source(r"export class Client\b")
    members = "play cancel setSpeed close setStyle styles on state latencyMs sample"
    assert not find_missing(members, find_javascript_members(code))
    assert not find_missing("state marker utterance error", re.findall(r'this\.#\w+\("(\w+)",', code))
    assert not find_missing("gloss caption connecting refused lost", re.findall(r'"(\w+)"', code))


def test_javascript_avatar_members_and_options():
    base = re.search(r"class SigningAvatar extends (\w+)", find_javascript_source(r"class SigningAvatar\b"))[
        1
    ]
    code = find_javascript_source(rf"export class {base} extends Client\b")
    assert not find_missing("update playClip bones movesHips", find_javascript_members(code))
    # The other options, `token` and `method`, are forwarded as the hello's fields.
    assert re.search(r"constructor\(\w+, \{ url\b.*\.\.\.\w+ \}", code)


def test_javascript_frame_keys():
    code = find_javascript_source(r"export function decodeFrame\b")
    keys = re.findall(r"^    (\w+)[:,]", code, re.MULTILINE)
    assert not find_missing("state time latencyMs root rotations face", keys)


def test_unity_component_members():
    """Scenes store the names of the serialized fields, which are the first line."""
    code = read_code(UNITY_DIRECTORY / "Runtime" / "SigncastAvatar.cs")
    assert re.search(
        r"namespace Signcast\s.*public (sealed )?class SigncastAvatar : MonoBehaviour", code, re.DOTALL
    )
    members = """
        url token moveHips bakedBody joints onGloss onCaption onEnded
        Play Sign Cancel SetSpeed SetStyle State LatencyMs Client
    """
    assert not find_missing(members, find_csharp_members(code))
    overloads = [find_parameter_names(text)[1:3] for text in re.findall(r"public string Play\((.*?)\)", code)]
    assert overloads.count(["caption", "interrupt"]) >= 2
    assert '"SIGNCAST_TOKEN"' in code


def test_unity_client_events_and_states():
    paths = [*UNITY_DIRECTORY.glob("Runtime/**/*.cs")]
    code = find_source(paths, r"(?s)namespace Signcast\.Core\s.*class Client\b")
    assert not find_missing(
        "StateChanged Marker Utterance Error", re.findall(r"public event .*?(\w+);", code)
    )
    states = re.findall(r"\w+", re.search(r"public enum State\s*\{(.*?)\}", read_code(*paths), re.DOTALL)[1])
    assert states[:5] == ["Waiting", "Live", "Stalled", "Resting", "Resuming"]
    assert not find_missing("Connecting Refused", states)


def test_unity_package_and_assembly_names():
    assert json.loads((UNITY_DIRECTORY / "package.json").read_text())["name"] == "org.signcast.client"
    assemblies = (json.loads(path.read_text())["name"] for path in UNITY_DIRECTORY.rglob("*.asmdef"))
    assert not find_missing("Signcast Signcast.Core Signcast.Editor", assemblies)


def test_unity_guids():
    """An asset may be renamed together with its .meta file, but the component must keep its own GUID."""
    assets = {
        re.search(r"guid: (\w+)", path.read_text())[1]: path.with_suffix("")
        for path in UNITY_DIRECTORY.rglob("*.meta")
        if path.with_suffix("").exists()
    }
    release_guids = re.findall(r"^\w+", (FIXTURE_DIRECTORY / "unity.guids.txt").read_text(), re.MULTILINE)
    assert assets.keys() >= set(release_guids)
    assert assets["f84435d59ced4037903c2105de90fece"].name == "SigncastAvatar.cs"


@pytest.mark.parametrize("class_name", UNREAL_MEMBERS)
def test_unreal_reflected_names(class_name):
    code = find_source(UNREAL_DIRECTORY.rglob("*.h"), rf"UCLASS\(.*\)\s*class (SIGNCAST_API )?{class_name} :")
    property_names, functions = UNREAL_MEMBERS[class_name]
    assert not find_missing(property_names, re.findall(r"UPROPERTY\(.*\)\s*[^=;]*?(\w+)\s*[=;]", code))
    declared = dict(re.findall(r"UFUNCTION\(.*\)\s*[^(]*?(\w+)\((.*?)\)", code))
    assert declared.keys() >= functions.keys()
    for name, parameter_names in functions.items():
        assert not find_missing(parameter_names, find_parameter_names(declared[name])), name


def test_unreal_delegates_subjects_and_preset_keys():
    code = read_code(*UNREAL_DIRECTORY.rglob("*.h"), *UNREAL_DIRECTORY.rglob("*.cpp"))
    delegates = dict(re.findall(r"DECLARE_DYNAMIC_MULTICAST_DELEGATE\w*\((\w+), (.*?)\)", code))
    assert not find_missing("Text", find_parameter_names(delegates["FSigncastText"]))
    assert not find_missing("Id Ending Message", find_parameter_names(delegates["FSigncastEnding"]))
    literals = re.findall(r'\bTEXT\("(.*?)"\)', code)
    assert not find_missing("Signcast _Face SIGNCAST_TOKEN Url= Subject= Character=", literals)
    plugin = json.loads((UNREAL_DIRECTORY / "Signcast.uplugin").read_text())
    assert "Signcast" in [module["Name"] for module in plugin["Modules"]]
