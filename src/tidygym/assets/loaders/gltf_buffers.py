"""Read the JSON, buffers and accessors of a glTF 2.0 or GLB file, decompressing Draco and meshopt data."""

import base64
import json
import struct
from pathlib import Path
from typing import Any

import numpy as np

from tidygym.assets.loaders.mesh_resources import MAX_FILE_BYTES, find_resource
from tidygym.errors import InputError
from tidygym.geometry import Array

GLTF_SUFFIXES = (".glb", ".gltf")
DRACO_EXTENSION = "KHR_draco_mesh_compression"
MESHOPT_EXTENSIONS = ("EXT_meshopt_compression", "KHR_meshopt_compression")
_COMPONENT_TYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_COMPONENT_TYPES |= {5124: "<i4", 5130: "<f8", 5131: "<f2"}
_COMPONENT_COUNTS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}
_GLB_HEADER = struct.Struct("<4sIII4x")
"""Magic, container version, file length and JSON chunk length."""
_CHUNK_HEADER_BYTES = 8


def get_extension(element: dict[str, Any], name: str) -> dict[str, Any]:
    """Return the properties of the extension `name` on a glTF `element`, or an empty dict."""
    return dict(element.get("extensions", {}).get(name, {}))


class GltfFile:
    """The JSON `document` of a glTF file. Binary data is read and decompressed on first use."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._binary_chunk_offset: int | None = None
        self.document: dict[str, Any] = json.loads(self._read_json_chunk(), parse_float=_parse_number)
        asset = self.document.get("asset", {})
        self._check_version(str(asset.get("version", "2")).partition(".")[0], "2")
        self._check_version(str(asset.get("minVersion", "2.0")), "2.0")
        self._buffers: dict[int, memoryview] = {}
        self._views: dict[int, memoryview] = {}

    def get_element(self, collection: str, index: int) -> dict[str, Any]:
        """Return item `index` of a top-level array, such as "nodes"."""
        elements = self.document.get(collection, ())
        if not 0 <= index < len(elements):
            raise InputError(
                f"{self.path} is corrupt: it references {collection}[{index}], which does not exist"
            )
        return elements[index]

    def read_uri(self, uri: str) -> bytes | None:
        """Return the contents of a data URI or a local file, or None if there is no such file."""
        if uri.startswith("data:"):
            return base64.b64decode(uri.partition(",")[2])
        path = find_resource(self.path, uri)
        return path.read_bytes() if path else None

    def read_view(self, index: int) -> memoryview:
        """Return the decompressed bytes of buffer view `index`."""
        if index not in self._views:
            view = self.get_element("bufferViews", index)
            compression = next(filter(None, (get_extension(view, name) for name in MESHOPT_EXTENSIONS)), None)
            self._views[index] = (
                self._decode_meshopt(compression) if compression else self._slice_buffer(view)
            )
        return self._views[index]

    def read_accessor(self, index: int) -> Array:
        """Return accessor `index` as (count, components). Normalised integers become floats."""
        accessor = self.get_element("accessors", index)
        shape = accessor["count"], _COMPONENT_COUNTS[accessor["type"]]
        self._check_decoded_size(shape[0] * shape[1] * np.dtype(float).itemsize)
        dtype = _COMPONENT_TYPES[accessor["componentType"]]
        values = (
            self._read_array(accessor, shape, dtype) if "bufferView" in accessor else np.zeros(shape, dtype)
        )
        if sparse := accessor.get("sparse"):
            index_type = _COMPONENT_TYPES[sparse["indices"]["componentType"]]
            rows = self._read_array(sparse["indices"], (sparse["count"], 1), index_type)[:, 0]
            values = values.copy()
            values[rows] = self._read_array(sparse["values"], (len(rows), shape[1]), dtype)
        return _dequantize_values(values, accessor)

    def decode_draco(self, primitive: dict[str, Any]) -> tuple[dict[str, Array], Array]:
        """Return the compressed attributes of `primitive` by name, and its faces (F, 3)."""
        import DracoPy

        compression = get_extension(primitive, DRACO_EXTENSION)
        decoded = DracoPy.decode(bytes(self.read_view(compression["bufferView"])))
        attributes = {
            name: _dequantize_values(
                decoded.get_attribute_by_unique_id(unique_id)["data"],
                self.get_element("accessors", primitive["attributes"][name]),
            )
            for name, unique_id in compression["attributes"].items()
            if name in primitive["attributes"]
        }
        return attributes, np.asarray(decoded.faces, np.int64).reshape(-1, 3)

    def _read_json_chunk(self) -> bytes:
        with self.path.open("rb") as file:
            header = file.read(_GLB_HEADER.size)
            if not header.startswith(b"glTF"):
                return header + file.read()
            _, version, file_length, json_length = _GLB_HEADER.unpack(header)
            self._check_version(str(version), "2")
            if max(file_length, json_length) > (size := self.path.stat().st_size):
                raise InputError(f"{self.path} is truncated: it has {size:,} of {file_length:,} bytes")
            self._binary_chunk_offset = _GLB_HEADER.size + json_length + _CHUNK_HEADER_BYTES
            return file.read(json_length)

    def _check_version(self, version: str, supported_version: str) -> None:
        if version != supported_version:
            raise InputError(f"{self.path} requires glTF version {version}; export it as glTF 2.0")

    def _check_decoded_size(self, byte_count: int) -> None:
        if byte_count > MAX_FILE_BYTES:
            raise InputError(
                f"{self.path} exceeds the size limit of {MAX_FILE_BYTES / 1e6:,.0f} MB when decoded"
            )

    def _read_buffer(self, index: int) -> memoryview:
        uri = self.get_element("buffers", index).get("uri")
        if uri is None and index == 0 and self._binary_chunk_offset:
            return memoryview(self.path.read_bytes())[self._binary_chunk_offset :]
        if uri is None or (contents := self.read_uri(uri)) is None:
            raise InputError(
                f"{self.path} references the buffer {uri or index!r}, which is missing; "
                "copy the .bin file into the same directory, or export a GLB file"
            )
        return memoryview(contents)

    def _slice_buffer(self, view: dict[str, Any]) -> memoryview:
        index, offset, length = view["buffer"], view.get("byteOffset", 0), view["byteLength"]
        if index not in self._buffers:
            self._buffers[index] = self._read_buffer(index)
        if not 0 <= offset <= offset + length <= len(self._buffers[index]):
            raise InputError(f"{self.path} is truncated: buffer {index} ends before byte {offset + length:,}")
        return self._buffers[index][offset : offset + length]

    def _decode_meshopt(self, compression: dict[str, Any]) -> memoryview:
        import meshopt

        count, stride = compression["count"], compression["byteStride"]
        self._check_decoded_size(count * stride)
        decoded = meshopt.decode_gltf_buffer(
            bytes(self._slice_buffer(compression)),
            count,
            stride,
            compression["mode"],
            compression.get("filter"),
        )
        return memoryview(decoded.tobytes())

    def _read_array(self, source: dict[str, Any], shape: tuple[int, int], dtype: str) -> Array:
        """Return a strided view of the `bufferView` and `byteOffset` in `source`. NumPy checks the bounds."""
        item_size, view_index = np.dtype(dtype).itemsize, source["bufferView"]
        stride = self.get_element("bufferViews", view_index).get("byteStride") or shape[1] * item_size
        return np.ndarray(
            shape, dtype, self.read_view(view_index), source.get("byteOffset", 0), (stride, item_size)
        )


def _parse_number(text: str) -> int | float:
    """Return an int for a whole number, since glTF permits an index or a count to be written as `2.0`."""
    value = float(text)
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def _dequantize_values(values: Array, accessor: dict[str, Any]) -> Array:
    dtype = np.dtype(_COMPONENT_TYPES[accessor["componentType"]])
    # DracoPy returns signed integers as floats, already normalised only if the Draco stream has its own flag.
    is_integer_valued = values.dtype.kind in "iu" or np.abs(values).max(initial=0) > 1
    if accessor.get("normalized") and dtype.kind in "iu" and is_integer_valued:
        return np.maximum(values / np.iinfo(dtype).max, -1.0)
    return values
