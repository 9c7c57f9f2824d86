"""The file format of statistics: a NumPy `.npz` archive of plain arrays, without pickle.

Files outlive the code. A change to the names, shapes or meaning of these arrays needs a new
`VERSION`, and `read` must go on opening every earlier one. See docs/statistics_format.md.
"""

import os
import shutil
import uuid
import zipfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

FORMAT = "gpflow_nnfeatures.Statistics"
VERSION = 4
# Nodes, columns, terms, cycles, features and outputs are F, D, T, C, M and P.
BASIS_SHAPES = {
    "nodes": "FD",
    "terms": "F",
    "log_volumes": "F",
    "lower": "D",
    "upper": "D",
    "margins": "TD",
}
FACTOR_SHAPES = {"harmonics": "FC", "fundamentals": "CD", "powers": "TD", "pivots": "TD"}
SUM_SHAPES = {
    "count": "",
    "gram": "MM",
    "feature_sums": "M",
    "mean": "P",
    "projections": "MP",
    "squares": "P",
}
LABELS = {"names": "D", "target_names": "P", "zones": "Z"}
SHAPES = {1: BASIS_SHAPES | SUM_SHAPES}
SHAPES[2] = SHAPES[1] | {"names": "D", "target_names": "P"}
SHAPES[3] = SHAPES[2] | FACTOR_SHAPES | {"is_date": "D", "weight": ""}
SHAPES[4] = SHAPES[3] | LABELS | {"start": "TS"}


def write(path: str | os.PathLike[str], arrays: dict[str, Any]) -> None:
    """Write beside `path` and then rename, so that no reader meets half a file."""
    target = Path(path).resolve()
    temporary = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
    is_new = not target.exists()
    try:
        with open(
            temporary, "xb", opener=partial(os.open, mode=0o666 if is_new else 0o600)
        ) as file:
            if not is_new:
                _copy_access(target, temporary)
            np.savez(file, format=FORMAT, version=VERSION, **arrays)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)


def _copy_access(source: Path, target: Path) -> None:
    if hasattr(os, "chown"):
        for owner in (-1, source.stat().st_uid):  # Only root may give a file away.
            with suppress(PermissionError):
                os.chown(target, owner, source.stat().st_gid)
    shutil.copystat(source, target)


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The arrays of any version, with Python numbers for those that have no axes."""
    problem = f"{path} is damaged, or is not a file that Statistics.save wrote"
    with open(path, "rb") as file:
        try:
            # np.load stops where an array's header tells it to, which may be short of the checksum.
            if damaged := zipfile.ZipFile(file).testzip():
                raise zipfile.BadZipFile(f"{damaged} fails its checksum")
            file.seek(0)
            archive = np.load(file, allow_pickle=False)
            # Versions 2 and 3 hold a sample of the rows, which is left behind.
            arrays = {key: archive[key] for key in archive if not key.startswith("tally_")}
            name, version = str(arrays.pop("format")), int(arrays.pop("version"))
        except MemoryError:
            raise
        except Exception as error:  # zipfile and its codecs have an error for each kind of damage.
            raise ValueError(f"{problem}.") from error
    if name == FORMAT and version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this release reads up to {VERSION}. "
            "Upgrade gpflow_nnfeatures."
        )
    if name != FORMAT or version < 1 or arrays.keys() != SHAPES[version].keys():
        raise ValueError(f"{problem}: it holds {sorted(arrays)}.")
    sizes: dict[str, int] = {}
    for key, axes in SHAPES[version].items():
        array = arrays[key]
        if key in (*LABELS, "start") and not array.size:
            continue
        shape = tuple(sizes.setdefault(*pair) for pair in zip(axes, array.shape, strict=False))
        is_valid = key in LABELS or (array.dtype.kind in "fiu" and np.isfinite(array).all())
        if array.ndim != len(axes) or array.shape != shape or not is_valid:
            raise ValueError(f"{problem}: `{key}` has the wrong shape or is not finite.")
    return {key: array if array.ndim else array.item() for key, array in arrays.items()}
