"""PTX's arithmetic, on NumPy arrays with one entry for each thread."""

import ml_dtypes
import numpy as np

TYPES = {
    **{
        f"{prefix}{bits}": np.dtype(f"{kind}{bits // 8}")
        for prefix, kind in ("si", "uu", "bu")
        for bits in (8, 16, 32, 64)
    },
    **{f"f{bits}": np.dtype(f"f{bits // 8}") for bits in (16, 32, 64)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "pred": np.dtype(bool),
}

PLAIN = {
    "abs": np.abs,
    "add": np.add,
    "and": np.bitwise_and,
    "cvta": np.copy,
    "div": lambda a, b: (a - np.fmod(a, b)) // b,
    "mad": lambda a, b, c: a * b + c,
    "max": np.fmax,
    "min": np.fmin,
    "mov": np.copy,
    "mul": np.multiply,
    "neg": np.negative,
    "not": np.invert,
    "or": np.bitwise_or,
    "rcp": np.reciprocal,
    "sub": np.subtract,
    "xor": np.bitwise_xor,
}

COMPARISONS = {
    "eq": np.equal,
    "ne": lambda a, b: (a < b) | (a > b),
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def compute(opcode, read):
    """The result of one instruction. `read(i, dtype)` gives its i-th source, and `read(None, dtype)` all of them."""
    name, *modifiers, kind = opcode
    dtype = TYPES[kind]
    match name, modifiers:
        case "setp", [comparison]:
            a, b = read(None, dtype)
            unordered = comparison.endswith("u") & ((a != a) | (b != b))
            return COMPARISONS[comparison.removesuffix("u")](a, b) | unordered
        case "selp", []:
            return np.where(read(2, TYPES["pred"]), read(0, dtype), read(1, dtype))
        case "cvt", ["rn", "f16x2" | "bf16x2" as pair]:
            return np.stack(read(None, dtype)[::-1], 1).astype(TYPES[pair.removesuffix("x2")]).view(np.uint32)[:, 0]
        case "cvt", [target] | ["rn" | "rzi", target]:
            return read(0, dtype).astype(TYPES[target])
        case "shl" | "shr", []:
            shift = np.left_shift if name == "shl" else np.right_shift
            return shift(read(0, dtype), read(1, TYPES["u32"]).astype(dtype))
        case "bfi", []:
            position, length = (read(i, TYPES["u32"]).astype(dtype) for i in (2, 3))
            field = ((1 << length) - 1) << position
            return read(1, dtype) & ~field | read(0, dtype) << position & field
        case "mul", ["wide"]:
            return read(0, dtype).astype(f"{dtype.kind}{2 * dtype.itemsize}") * read(1, dtype)
        case "fma", ["rn"]:
            a, b, c = read(None, dtype)
            return (a.astype(np.longdouble) * b + c).astype(dtype)
        case "add", ["rz"]:
            exact = read(0, dtype).astype(np.longdouble) + read(1, dtype)
            nearest = exact.astype(dtype)
            return np.where(np.abs(nearest) > np.abs(exact), np.nextafter(nearest, dtype.type(0)), nearest)
        case "ex2" | "rcp", ["approx", "ftz"]:
            # Hardware may be 2 ULP off, where this is nearly exact.
            result = (np.exp2 if name == "ex2" else np.reciprocal)(read(0, dtype))
            return np.where(np.abs(result) < np.finfo(dtype).smallest_normal, 0 * result, result)
        case _, [] | ["lo"] | ["rn"] | ["to", "global"] if name in PLAIN:
            return PLAIN[name](*read(None, dtype))
    raise NotImplementedError(".".join(opcode))
