"""Other libraries' tables and columns, in forms that NumPy converts without losing a missing value.

None of these libraries is imported until one of its objects arrives.
"""

import sys
from typing import Any

import numpy as np

from ._blocks import is_dask


def _library(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


def unwrapped(value: Any, name: str) -> Any:
    """The array of an Arrow or xarray object, or any other value as it is."""
    library = _library(value)
    if library == "xarray":
        return _data_array(value).data
    if library == "pyarrow":
        return _arrow_values(value, name)
    if library == "polars" and hasattr(value, "collect"):
        raise TypeError(
            f"{name} is a Polars LazyFrame, whose rows may come in another order each time that it runs. "
            "Call collect() once, and take X, y and the weights from the result"
        )
    return value


def in_memory(value: Any, name: str) -> Any:
    """As `unwrapped`, with Dask's blocks joined. Their masks survive that, but not NumPy's conversion."""
    value = unwrapped(value, name)
    return value.compute() if is_dask(value) else value


def with_hidden_gaps(values: Any) -> tuple[Any, Any]:
    """The values, and a mask that holds each missing one which a conversion to floats would not turn into NaN.

    A missing date or duration would become −9 · 10¹⁸, a gap in a sparse column of pandas 0, and its NA an error.
    """
    library, kinds = _library(values), {getattr(getattr(values, "dtype", None), "kind", "")}
    if library == "pandas":
        dtypes = set(values.dtypes) if values.ndim == 2 else {values.dtype}
        kinds = {dtype.kind for dtype in dtypes}
        fills = [dtype.fill_value for dtype in dtypes if hasattr(dtype, "fill_value")]
        if any(fill is sys.modules["pandas"].NA or fill != 0 for fill in fills):
            values = np.asarray(values)
            kinds.add(values.dtype.kind)
    elif library == "polars":
        values = np.asarray(values)
        kinds = {values.dtype.kind}
    if kinds & set("OMm") and library != "scipy" and "pandas" in sys.modules:
        return values, np.asarray(sys.modules["pandas"].isna(values))
    return values, np.isnat(values) if kinds & set("Mm") else []


def column_names(X: Any) -> list[Any] | None:
    """None unless X is a table whose columns have names."""
    library = _library(X)
    if library == "xarray":
        array = _data_array(X)
        names = getattr(array, "indexes", {}).get(array.dims[1]) if array.ndim == 2 else None
    else:
        # A LazyFrame has no shape, and warns when it is asked for its columns.
        is_table = hasattr(type(X), "shape")
        names = getattr(X, "column_names" if library == "pyarrow" else "columns", None) if is_table else None
    return None if names is None else list(names)


def times_among_numbers(name: str, column: Any, dtype: Any) -> TypeError:
    return TypeError(f"Column {column!r} of {name} holds {dtype}; convert it to numbers, or drop it")


def _data_array(value: Any) -> Any:
    """A Dataset's variables are its columns."""
    return value.to_dataarray().T if hasattr(value, "data_vars") else value


def _arrow_values(value: Any, name: str) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    if isinstance(value, pa.Table | pa.RecordBatch):
        columns = [_arrow_values(column, name) for column in value.columns]
        try:
            return np.column_stack(columns) if columns else np.empty((len(value), 0))
        except np.exceptions.DTypePromotionError:
            field = next(
                field for field, column in zip(value.schema, columns, strict=True) if column.dtype.kind in "Mm"
            )
            raise times_among_numbers(name, field.name, field.type) from None
    if not isinstance(value, pa.Array | pa.ChunkedArray):
        raise TypeError(f"{name} is an Arrow {type(value).__name__}; pass a Table, a RecordBatch or an array")
    # Arrow's own conversion of a chunked dictionary puts one of its values in the place of a null.
    if pa.types.is_dictionary(value.type):
        value = value.cast(value.type.value_type)
    elif pa.types.is_run_end_encoded(value.type):
        value = pc.run_end_decode(value)
    return value.to_numpy(zero_copy_only=False)
