"""The variables of .npy, .npz, .mat and HDF5 files, flattened to dotted names."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from synth.cohort.readers.cells import TextColumn, format_cell
from synth.core import lazy
from synth.core.arrays import Array
from synth.errors import InputError, import_optional

MAX_DEPTH = 64
MAX_UNSTORED_BYTES = 1 << 28


def read_variables(path: Path) -> dict[str, Array]:
    suffix = path.suffix.lower()
    if suffix in (".h5", ".hdf5"):
        return dict(_iter_hdf5_variables(path))
    if suffix in (".mat", ".set"):
        try:
            variables = {key: value for key, value in lazy.scipy.io.loadmat(path).items() if key[:2] != "__"}
        except NotImplementedError:
            variables = _read_mat_73(path)
        return dict(_flatten_variable(variables))
    with path.open("rb") as file:
        if not file.read(6).startswith((b"\x93NUMPY", b"PK")):  # numpy's message would advise unpickling
            raise InputError("is empty, or not a .npy or .npz file. Restore it, or check cohort.reader.")
        file.seek(0)
        loaded = np.load(file, allow_pickle=False)
        return {"array": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)


def list_signal_variables(variables: Mapping[str, Array]) -> list[str]:
    """Return the names of the real-valued variables that are not scalars."""
    return [name for name, values in variables.items() if values.dtype.kind in "iuf" and values.size > 1]


def encode_cells(values: Array) -> TextColumn:
    """Convert the elements of `values` to text. MATLAB wraps each cell in an array, and HDF5 stores bytes."""
    values, codes = values.ravel(), np.arange(values.size)
    if values.dtype != object:
        values, codes = np.unique(values, return_inverse=True)
    items = (
        cell if not isinstance(cell, np.ndarray) else cell.item() if cell.size else ""
        for cell in values.tolist()
    )
    return TextColumn.from_cells(
        [format_cell(item.decode() if isinstance(item, bytes) else item) for item in items], codes
    )


def _read_mat_73(path: Path) -> dict[str, Any]:
    """Return the variables in the shapes that `scipy.io.loadmat` gives for the earlier versions."""
    h5py = import_optional("h5py", extra="hdf5", purpose="a version 7.3 MAT-file")
    visited = set()

    def convert_node(node: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise InputError(f"nests variables more than {MAX_DEPTH} deep. Save the signals separately.")
        if node.attrs.get("MATLAB_empty") or {"MATLAB_sparse", "MATLAB_object_decode"} & set(node.attrs):
            return np.zeros((0, 0))
        if node.id in visited:  # shared references would let a small file expand exponentially
            raise InputError("refers to one variable twice. Save it again from MATLAB.")
        visited.add(node.id)
        if isinstance(node, h5py.Group):
            keys = [
                key
                for key in node
                if key[0] != "#" and isinstance(node.get(key, getlink=True), h5py.HardLink)
            ]
            fields = {key: convert_node(node[key], depth + 1) for key in keys}
            # Each field of a struct array is an array of references without a class.
            is_plain = any(
                isinstance(node[key], h5py.Group) or "MATLAB_class" in node[key].attrs for key in keys
            )
            if is_plain or not keys or any(fields[key].dtype.kind != "O" for key in keys):
                return fields
            rows = zip(*(cells.ravel() for cells in fields.values()), strict=True)
            items = [dict(zip(keys, row, strict=True)) for row in rows]
            return items[0] if len(items) == 1 else items
        values = _read_dataset(node).T  # MATLAB is column-major
        if h5py.check_ref_dtype(values.dtype):
            cells = (convert_node(node.file[reference], depth + 1) for reference in values.ravel())
            return np.fromiter(cells, object, values.size).reshape(values.shape)
        if node.attrs.get("MATLAB_class") == b"char":
            return np.array([row.astype("<u2").tobytes().decode("utf-16-le", "replace") for row in values])
        return values["real"] + 1j * values["imag"] if values.dtype.names else values

    with h5py.File(path, "r") as file:
        return dict(convert_node(file, 0))


def _read_dataset(node: Any) -> Array:
    if node.external or node.is_virtual:
        raise InputError(f"stores {node.name} in external files, which are not read. Embed it.")
    # Unwritten chunks take no space, so a small file can declare any size.
    if node.nbytes > max(MAX_UNSTORED_BYTES, 10_000 * node.id.get_storage_size()):
        raise InputError(
            f"declares {node.nbytes:,} bytes for {node.name}, but does not store them. Restore it."
        )
    return np.asarray(node[()])


def _flatten_variable(value: Any, name: str = "") -> Iterator[tuple[str, Array]]:
    """Elements of a struct array, or of a cell array of signals, are numbered from 1 as in MATLAB."""
    children: Any = None
    if isinstance(value, Mapping):
        children = value.items()
    elif fields := getattr(getattr(value, "dtype", None), "names", None):
        items = np.ravel(value)
        children = [(field, items[0][field]) for field in fields] if len(items) == 1 else enumerate(items, 1)
    elif isinstance(value, list) or getattr(value, "dtype", None) == np.dtype(object):
        cells = value if isinstance(value, list) else value.ravel()
        if any(isinstance(cell, Mapping | list) or np.size(cell) > 1 for cell in cells):
            children = enumerate(cells, 1)
    if children is None:
        yield name, np.asarray(value)
    for key, child in children or ():
        yield from _flatten_variable(child, f"{name}.{key}" if name else str(key))


def _iter_hdf5_variables(path: Path) -> Iterator[tuple[str, Array]]:
    """Yield datasets and attributes. References to other files are not followed."""
    h5py = import_optional("h5py", extra="hdf5", purpose="an HDF5 file")
    with h5py.File(path, "r") as file:
        nodes = [("", file)]
        file.visititems(lambda name, node: nodes.append((name.replace("/", "."), node)))
        for name, node in nodes:
            if isinstance(node, h5py.Dataset):
                values = _read_dataset(node)
                if fields := values.dtype.names:  # a table
                    yield from ((f"{name}.{field}", values[field]) for field in fields)
                else:
                    yield name, values
            for key in node.attrs:
                yield f"{name}.{key}".removeprefix("."), np.asarray(node.attrs[key])
