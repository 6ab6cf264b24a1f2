"""The object graph of an FBX file: its objects, their properties and the connections between them."""

from collections import defaultdict
from typing import Any

from engines.formats.fbx.document import FbxRecord, read_records
from engines.formats.limits import MemoryBudget

Properties = dict[str, list[Any]]
"""The values of each property, by name."""


class FbxObjectGraph:
    """The objects of the file in `data`, indexed by object ID."""

    def __init__(self, data: bytes) -> None:
        self.budget = MemoryBudget()
        root = read_records(data, self.budget)
        self.tick_rate = _read_tick_rate(root)
        """Units of FBX time per second."""
        settings = next((record.read_properties() for record in root.iter_children("GlobalSettings")), {})
        self.metres_per_unit = float(settings.get("UnitScaleFactor", [0])[0]) / 100
        """The declared unit; 0 if the file declares none."""
        self.records: dict[int, FbxRecord] = {}
        self.names: dict[int, str] = {}
        self.subtypes: dict[int, str] = {}
        """Such as "LimbNode" or "Mesh" for a Model."""
        for record in root.get_child("Objects").iter_children():
            object_id, name, subtype = record.read_values()[:3]
            self.records[object_id], self.subtypes[object_id] = record, str(subtype)
            self.names[object_id] = str(name).partition("\0")[0]
        self._children: dict[int, list[int]] = defaultdict(list)
        self.targets: dict[int, list[tuple[int, str]]] = defaultdict(list)
        """By source object: each object that it drives, with the name of the driven property."""
        self.linked_properties: list[tuple[int, str]] = []
        """Each object and property that takes its value from another property."""
        for connection in root.get_child("Connections").iter_children("C"):
            match connection.read_values():
                case ["OO", child, parent, *_] if child in self.records:
                    self._children[parent].append(child)
                case ["OP", source, target, str(name), *_] if target in self.records:
                    self.targets[source].append((target, name))
                case ["PP", _, _, target, str(name), *_] if target in self.records:
                    self.linked_properties.append((target, name))
        self._templates = {
            definition.read_values()[0]: template.read_properties()
            for definitions in root.iter_children("Definitions")
            for definition in definitions.iter_children("ObjectType")
            if definition.read_values()[0] in ("Model", "AnimationLayer")
            for template in definition.iter_children("PropertyTemplate")
        }
        self._properties: dict[int, Properties] = {}

    def list_objects(self, object_type: str, subtype: str | None = None) -> list[int]:
        """Return the IDs of the objects of `object_type`, and of `subtype` if given, in file order."""
        return [
            object_id
            for object_id, record in self.records.items()
            if record.name == object_type and subtype in (None, self.subtypes[object_id])
        ]

    def list_children(self, parent: int, object_type: str) -> list[int]:
        """Return the IDs of the objects of `object_type` connected to `parent`, in connection order."""
        return [child for child in self._children.get(parent, ()) if self.records[child].name == object_type]

    def get_properties(self, object_id: int) -> Properties:
        """Return the properties of `object_id`, with the file's defaults for models and animation layers."""
        if object_id not in self._properties:
            record = self.records[object_id]
            self._properties[object_id] = self._templates.get(record.name, {}) | record.read_properties()
        return self._properties[object_id]


def _read_tick_rate(root: FbxRecord) -> int:
    """Version 7700 can opt into a new time unit, with a TCDefinition other than 127."""
    definitions = (
        definition.read_values()[0]
        for header in root.iter_children("FBXHeaderExtension")
        for flags in header.iter_children("OtherFlags")
        for definition in flags.iter_children("TCDefinition")
    )
    return 46_186_158_000 if next(definitions, 127) == 127 else 141_120_000
