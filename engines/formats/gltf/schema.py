"""The subset of glTF 2.0's JSON that rigs and clips need, with the VRM and VRMA extensions.

Field names are the specifications' keys, so they must not be renamed.
"""

from typing import Annotated, Any, Literal

import msgspec

NonNegativeInt = Annotated[int, msgspec.Meta(ge=0)]


class _CamelCaseStruct(msgspec.Struct, rename="camel", frozen=True):
    pass


class Node(_CamelCaseStruct, frozen=True):
    """A scene node, with either `matrix` (column-major) or translation, rotation and scale."""

    name: str = ""
    children: tuple[NonNegativeInt, ...] = ()
    matrix: Annotated[list[float], msgspec.Meta(min_length=16, max_length=16)] | None = None
    translation: tuple[float, float, float] = (0, 0, 0)
    rotation: tuple[float, float, float, float] = (0, 0, 0, 1)
    scale: tuple[float, float, float] = (1, 1, 1)
    mesh: NonNegativeInt | None = None
    skin: NonNegativeInt | None = None


class GltfSkin(_CamelCaseStruct, frozen=True):
    """The joint nodes of a skin, and the accessor of their inverse bind matrices."""

    joints: list[NonNegativeInt]
    inverse_bind_matrices: NonNegativeInt | None = None


class Draco(_CamelCaseStruct, frozen=True):
    """A Draco-compressed primitive, with Draco's identifier for each attribute."""

    buffer_view: NonNegativeInt
    attributes: dict[str, NonNegativeInt]


class PrimitiveExtensions(msgspec.Struct, frozen=True):
    """The supported extensions of a primitive."""

    KHR_draco_mesh_compression: Draco | None = None


class Primitive(_CamelCaseStruct, frozen=True):
    """A part of a mesh. `attributes` and `indices` are accessor indices."""

    attributes: dict[str, NonNegativeInt]
    indices: NonNegativeInt | None = None
    mode: int = 4
    targets: list[Any] = []
    extras: Any = None
    extensions: PrimitiveExtensions = PrimitiveExtensions()


class GltfMesh(_CamelCaseStruct, frozen=True):
    """A mesh, with its default morph target `weights`."""

    primitives: list[Primitive]
    weights: list[float] = []
    extras: Any = None

    @property
    def target_names(self) -> list[str]:
        """The morph target names, from `extras.targetNames`: an exporters' convention, not the standard."""
        count = max((len(primitive.targets) for primitive in self.primitives), default=0)
        extras = [self.extras, *(primitive.extras for primitive in self.primitives)]
        name_lists = (extra.get("targetNames") for extra in extras if isinstance(extra, dict))
        names: list[Any] = next((names for names in name_lists if isinstance(names, list)), [])
        return [str(names[target] if target < len(names) else f"target{target}") for target in range(count)]


class Sampler(_CamelCaseStruct, frozen=True):
    """A keyframe curve: the accessors of its times (`input`, in seconds) and values (`output`)."""

    input: NonNegativeInt
    output: NonNegativeInt
    interpolation: Literal["LINEAR", "STEP", "CUBICSPLINE"] = "LINEAR"


class AnimationPointer(_CamelCaseStruct, frozen=True):
    """The JSON pointer of an animated property."""

    pointer: str = ""


class TargetExtensions(msgspec.Struct, frozen=True):
    """The supported extensions of an animation target."""

    KHR_animation_pointer: AnimationPointer = AnimationPointer()


class Target(_CamelCaseStruct, frozen=True):
    """The node property that a channel animates."""

    path: Literal["translation", "rotation", "scale", "weights", "pointer"]
    node: NonNegativeInt | None = None
    extensions: TargetExtensions = TargetExtensions()


class Channel(_CamelCaseStruct, frozen=True):
    """Connects a sampler to a target."""

    sampler: NonNegativeInt
    target: Target


class GltfAnimation(_CamelCaseStruct, frozen=True):
    """A named set of channels."""

    channels: list[Channel] = []
    samplers: list[Sampler] = []
    name: str = ""
    extras: Any = None


class SparseArray(_CamelCaseStruct, frozen=True):
    """The location of a sparse accessor's indices or values."""

    buffer_view: NonNegativeInt
    byte_offset: NonNegativeInt = 0
    component_type: int = 0


class Sparse(_CamelCaseStruct, frozen=True):
    """The `count` rows that override an accessor's base values."""

    count: NonNegativeInt
    indices: SparseArray
    values: SparseArray


class Accessor(_CamelCaseStruct, frozen=True):
    """A typed array of `count` rows in a buffer view; zeros if it has none."""

    component_type: int
    count: NonNegativeInt
    type: str
    buffer_view: NonNegativeInt | None = None
    byte_offset: NonNegativeInt = 0
    normalized: bool = False
    sparse: Sparse | None = None


class Meshopt(_CamelCaseStruct, frozen=True):
    """A meshopt-compressed byte range, which decodes to `count` rows of `byte_stride` bytes."""

    buffer: NonNegativeInt
    byte_length: NonNegativeInt
    byte_stride: NonNegativeInt
    count: NonNegativeInt
    mode: Literal["ATTRIBUTES", "TRIANGLES", "INDICES"]
    byte_offset: NonNegativeInt = 0
    filter: Literal["NONE", "OCTAHEDRAL", "QUATERNION", "EXPONENTIAL", "COLOR"] = "NONE"


class ViewExtensions(msgspec.Struct, frozen=True):
    """The supported extensions of a buffer view."""

    EXT_meshopt_compression: Meshopt | None = None
    KHR_meshopt_compression: Meshopt | None = None


class BufferView(_CamelCaseStruct, frozen=True):
    """A byte range of a buffer."""

    buffer: NonNegativeInt
    byte_offset: NonNegativeInt = 0
    byte_length: NonNegativeInt = 0
    byte_stride: NonNegativeInt = 0
    extensions: ViewExtensions = ViewExtensions()


class Resource(_CamelCaseStruct, frozen=True):
    """A buffer or an image. A GLB's embedded buffer has no `uri`."""

    uri: str | None = None


class Vrm0Bone(_CamelCaseStruct, frozen=True):
    """An entry of VRM 0.x's humanoid list."""

    bone: str = ""
    node: int = -1


class Vrm1Bone(_CamelCaseStruct, frozen=True):
    """An entry of VRM 1.0's or VRMA's humanoid table."""

    node: int


class VrmHumanoid(_CamelCaseStruct, frozen=True):
    """The node of each humanoid bone."""

    human_bones: list[Vrm0Bone] | dict[str, Vrm1Bone] = []


class MorphTargetBind(_CamelCaseStruct, frozen=True):
    """A morph target that an expression drives: by `mesh` in VRM 0.x, and by `node` in VRM 1.0."""

    index: int = -1
    weight: float = 0
    node: int = -1
    mesh: int = -1


class VrmExpression(_CamelCaseStruct, frozen=True):
    """A VRM 0.x blend shape group, or a VRM 1.0 or VRMA expression."""

    name: str = ""
    preset_name: str = ""
    binds: list[MorphTargetBind] = []
    morph_target_binds: list[MorphTargetBind] = []
    node: int = -1


class Expressions(_CamelCaseStruct, frozen=True):
    """The expressions of VRM 1.0 and VRMA, or the blend shape groups of VRM 0.x."""

    preset: dict[str, VrmExpression] = {}
    custom: dict[str, VrmExpression] = {}
    blend_shape_groups: list[VrmExpression] = []


class LookAt(_CamelCaseStruct, frozen=True):
    """The node whose rotation is a VRMA's gaze."""

    node: int = -1


class Vrm(_CamelCaseStruct, frozen=True):
    """The root of the VRM 0.x, VRM 1.0 or VRMA extension."""

    humanoid: VrmHumanoid = VrmHumanoid()
    expressions: Expressions = Expressions()
    blend_shape_master: Expressions = Expressions()
    look_at: LookAt = LookAt()


class Extensions(msgspec.Struct, frozen=True):
    """The supported top-level extensions."""

    VRM: Vrm | None = None
    VRMC_vrm: Vrm | None = None
    VRMC_vrm_animation: Vrm | None = None


class Contents(_CamelCaseStruct, frozen=True):
    """The root JSON object."""

    nodes: list[Node] = []
    skins: list[GltfSkin] = []
    meshes: list[GltfMesh] = []
    accessors: list[Accessor] = []
    buffer_views: list[BufferView] = []
    buffers: list[Resource] = []
    images: list[Resource] = []
    animations: list[GltfAnimation] = []
    extensions: Extensions = Extensions()
