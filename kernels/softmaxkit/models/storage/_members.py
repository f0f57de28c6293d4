"""The arrays of an `.npz` file, read only once their claimed sizes are known to be true and in proportion."""

import io
import math
from typing import Any, NamedTuple
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy

# The most bytes that one stored byte can stand for. `save` does not compress, but a user may have since.
_EXPANSION = {ZIP_STORED: 1, ZIP_DEFLATED: 1032}
_LONGEST_ARRAY_HEADER = 10_012
# Weights, being often zeros, may shrink as far as they like. All else is a few copies of them, or shrinks less.
_COPIES_OF_WEIGHTS, _USUAL_EXPANSION, _SPARE_BYTES = 16, 32, 1 << 20


class Claim(NamedTuple):
    """What a member says of itself."""

    entry: ZipInfo
    shape: tuple[int, ...]
    itemsize: int

    @property
    def size(self) -> int:
        """In bytes. An empty axis counts as 1, since a loop over the other axes would still take its time."""
        return math.prod(max(length, 1) for length in (*self.shape, self.itemsize))


class Members:
    def __init__(self, archive: ZipFile, file_size: int) -> None:
        if sum(entry.compress_size for entry in archive.infolist()) > file_size:
            raise ValueError("it is damaged: its members claim more bytes than it has")
        self._archive, self._allowance = archive, _USUAL_EXPANSION * file_size + _SPARE_BYTES
        self._claims = {entry.filename.removesuffix(".npy"): self._claim(entry) for entry in archive.infolist()}

    def header(self) -> bytes:
        claim = self._claims.pop("header")
        if claim.size > self._allowance:
            raise ValueError("it is damaged: its header is out of all proportion to the file")
        return self._array(claim).tobytes()

    def arrays(self, n_features: int, n_classes: int | None) -> dict[str, np.ndarray]:
        """All but the header. `n_classes` is None if the classes are a member."""
        others = dict(self._claims)
        coef = others.pop("coef_")
        n_classes = others["classes_"].shape[0] if n_classes is None else n_classes
        fits = coef.shape == (1 if n_classes == 2 else n_classes, n_features)
        if not (fits and others["intercept_"].shape == coef.shape[:1] and coef.itemsize <= 8):
            raise ValueError("it is damaged: its arrays do not fit together")
        if (path := others.get("coef_path_")) and path.shape == others["Cs_"].shape + coef.shape and path.itemsize <= 8:
            del others["coef_path_"]
        if (paths := others.get("_narrow_paths")) and paths.itemsize <= 8:
            candidates = others["scores_"].shape[:1] + others["l1_ratios_"].shape + others["Cs_"].shape
            is_per_score = paths.shape[:-2] == others["scores_"].shape == candidates
            # They need not fit weights that the user has set since the search.
            if is_per_score and paths.shape[-2] == coef.shape[0] and paths.shape[-1] <= n_features + 1:
                del others["_narrow_paths"]
        if sum(claim.size for claim in others.values()) > self._allowance + _COPIES_OF_WEIGHTS * coef.size:
            raise ValueError("it is damaged: its arrays are out of all proportion to the model")
        return {name: self._array(claim) for name, claim in self._claims.items()}

    def _claim(self, entry: ZipInfo) -> Claim:
        if entry.compress_type not in _EXPANSION:
            raise ValueError(f"its member {entry.filename} is compressed by another method than deflate")
        with self._archive.open(entry) as member:
            start = io.BytesIO(member.read(_LONGEST_ARRAY_HEADER))
        read_header: Any = npy.read_array_header_1_0 if npy.read_magic(start) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(start)
        if dtype.hasobject:
            raise ValueError(f"its member {entry.filename} is a pickle")
        # An exact size also makes NumPy read the member to its end, where zipfile compares the checksum.
        size = start.tell() + math.prod(shape) * dtype.itemsize
        if not size == entry.file_size <= entry.compress_size * _EXPANSION[entry.compress_type]:
            raise ValueError(f"it is damaged: its member {entry.filename} does not hold the shape {shape} it claims")
        return Claim(entry, shape, dtype.itemsize)

    def _array(self, claim: Claim) -> np.ndarray:
        with self._archive.open(claim.entry) as member:
            return npy.read_array(member, allow_pickle=False)
