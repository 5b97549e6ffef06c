"""Serialize arguments and results as plain data: numbers, text, lists, dicts, arrays, sparse matrices and tables."""

import dataclasses
import io
import math
import numbers
import struct
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set, ValuesView
from contextlib import contextmanager
from decimal import Decimal
from itertools import islice
from typing import Any

import numpy as np
from msgspec import msgpack
from scipy import sparse

from proxlab.plain_values import FrameArray, FrameRows, Opaque, get_mapping, is_pandas_table
from proxlab.sandbox.random_state import decode_generator, encode_generator

ARRAY, OPAQUE, SCALAR, TUPLE, SPARSE, TABLE, INTEGER, COMPLEX, FRAME, GENERATOR = range(1, 11)
NUMERIC_DTYPES = {np.dtype(code).str for code in "?bBhHiIqQefdgFDG"}
MAX_COST = 10**6  # of one container; each value costs 1, plus 1 per BYTES_PER_COST of its buffer
MAX_TOTAL_COST = 2 * MAX_COST  # including discarded containers; past this no further container is entered
BYTES_PER_COST = 256
MAX_LAZY_LENGTH = 200_000  # items taken from an iterable that may be infinite
MAX_DENSE_SIZE = 10**7  # entries of a sparse matrix that is converted to an array
MAX_AXIS_LENGTH = 2**24
MAX_ERROR_COUNT = 20
MAX_VISITED_COUNT = 100_000  # values that the search for aliases visits on each side
MAX_PATH_COUNT = 100
MAX_OVERLAP_WORK = 100_000  # `max_work` of np.shares_memory
_COMPLEX_PARTS = struct.Struct("<dd")
ValuePath = tuple[int | str, ...]
_ARRAY_PARTS = msgpack.Decoder(tuple[str, list[int], bool, bytes])
TableEntry = int | float | bool | str | None | msgpack.Ext
TableLabel = TableEntry | tuple[TableEntry, ...]
_TABLE_PARTS = msgpack.Decoder(tuple[list[TableLabel], list[TableLabel] | None, list[list[TableLabel]]])
_SPARSE_PARTS = msgpack.Decoder(tuple[tuple[int, int], msgpack.Ext, msgpack.Ext, msgpack.Ext])


def serialize(
    value: object, nesting: int = 30, exact: bool = False, tables: bool = False, errors: list[str] | None = None
) -> bytes:
    """Serialize any `value`, raising only MemoryError and KeyboardInterrupt.

    A part that is unsupported, too large, cyclic or deeper than `nesting` becomes an `Opaque`. So does a part whose
    conversion raises, and a line that describes the exception is appended to `errors`.

    Tables and sparse matrices become arrays unless `tables` is set. `exact` implies `tables`, and also preserves
    tuples, bytes, NumPy scalars, generators and dict keys, so that a check's arguments arrive unchanged.
    """
    converter = _Converter(nesting, exact, tables or exact, [] if errors is None else errors)
    try:
        return msgpack.encode(converter.convert(value, ()))
    except RecursionError as error:
        return msgpack.encode(converter.record_error(value, error))


def deserialize(content: bytes, exact: bool = False) -> Any:
    """Deserialize `content`. Raise ValueError if it is malformed."""
    try:
        return msgpack.decode(content, ext_hook=_decode_exact_extension if exact else _decode_extension)
    except (TypeError, RecursionError, OverflowError, LookupError, struct.error) as error:
        raise ValueError(str(error)) from None


@dataclasses.dataclass(slots=True)
class _Converter:
    """Converts one value to the types that MessagePack encodes. `parents` holds the ids of the enclosing values."""

    nesting: int
    exact: bool
    tables: bool
    errors: list[str]
    cost: int = 0
    discarded_cost: int = 0

    def convert(self, value: Any, parents: tuple[int, ...]) -> object:
        """Return `value` as encodable data, or a placeholder if its conversion raises."""
        self.cost += 1
        value_type = type(value)
        if value is None or value_type is float or value_type is bool:
            return value
        try:
            if value_type is int or value_type is str:
                return self._convert_scalar(value)
            if value_type is np.ndarray and value.dtype.str in NUMERIC_DTYPES:
                return self._convert_array(value, parents)
            if value_type is list and not self.exact and _is_float_list(value):
                self.cost += 8 * len(value) // BYTES_PER_COST
                return list(map(float, value))
            if (value_type is np.float64 or value_type is np.bool_) and not self.exact:
                return value.item()
            if value_type is list or value_type is tuple or value_type is dict:
                return self._convert_container(value, parents)
            with _ignore_warnings():
                return self._convert_object(value, parents)
        except BaseException as error:
            return self.record_error(value, error)

    def record_error(self, value: object, error: BaseException) -> msgpack.Ext:
        """Append `error` to `errors`, and return the placeholder for `value`."""
        _raise_if_fatal(error)
        description = f"converting a {_get_type_name(value)} raised {_get_type_name(error)}"
        with _suppress_nonfatal():
            description += ": " + " ".join(str(error)[:200].split())
        if len(self.errors) < MAX_ERROR_COUNT:
            self.errors.append(_escape_surrogates(" ".join(description.split())))
        return _encode_opaque(_get_type_name(value))

    def _convert_object(self, value: Any, parents: tuple[int, ...]) -> object:
        if self.exact and isinstance(value, np.generic) and value.dtype.str in NUMERIC_DTYPES:
            return _encode_array(SCALAR, np.asarray(value))
        if self.exact and isinstance(value, bytes | bytearray):
            return bytes(value)
        if self.exact and isinstance(value, np.random.Generator):
            return msgpack.Ext(GENERATOR, encode_generator(value))
        if isinstance(value, type):
            return _encode_opaque("class")
        if isinstance(value, io.IOBase | np.timedelta64):  # an Iterator and an Integral, but not data
            return _encode_opaque(_get_type_name(value))
        if isinstance(value, numbers.Complex | Decimal | np.bool_ | str):
            return self._convert_scalar(value)
        return self._convert_container(value, parents)

    def _convert_scalar(self, value: Any) -> object:
        if isinstance(value, str):
            self.cost += str.__len__(value) // BYTES_PER_COST
            return str.encode(value, errors="replace").decode()
        if isinstance(value, np.bool_):
            return bool(value)
        if isinstance(value, int | numbers.Integral):
            integer = int(value)
            if -(2**63) <= integer < 2**63:
                return integer
            byte_count = integer.bit_length() // 8 + 1
            self.cost += byte_count // BYTES_PER_COST
            return msgpack.Ext(INTEGER, integer.to_bytes(byte_count, signed=True))
        if isinstance(value, numbers.Real | Decimal):
            return float(value)
        if isinstance(value, np.clongdouble):
            return _encode_array(ARRAY, np.asarray(value))
        number = complex(value)
        return msgpack.Ext(COMPLEX, _COMPLEX_PARTS.pack(number.real, number.imag))

    def _convert_array(self, array: np.ndarray, parents: tuple[int, ...]) -> object:
        if array.nbytes > MAX_COST * BYTES_PER_COST or max(array.shape, default=0) >= MAX_AXIS_LENGTH:
            return _encode_opaque("array that is too large")
        if not array.dtype.isnative:
            array = array.astype(array.dtype.newbyteorder("="))
        if array.dtype.str not in NUMERIC_DTYPES:
            return self.convert(array.tolist(), parents)
        self.cost += array.nbytes // BYTES_PER_COST
        return _encode_array(ARRAY, array)

    def _convert_container(self, value: Any, parents: tuple[int, ...]) -> object:
        """Convert the collection, array or table `value`, within the limits on nesting and cost."""
        if len(parents) >= self.nesting or id(value) in parents:
            return _encode_opaque("value that is nested too deeply")
        if self.cost + self.discarded_cost > MAX_TOTAL_COST:
            return _encode_opaque("value that is too large")
        parents = (*parents, id(value))
        if isinstance(value, list | tuple):
            items = self._convert_items(value, parents)
            is_tuple = self.exact and isinstance(value, tuple) and isinstance(items, list)
            return msgpack.Ext(TUPLE, msgpack.encode(items)) if is_tuple else items
        if isinstance(value, dict) and not sparse.issparse(value):  # a DOK matrix is a dict
            return self._convert_mapping(value, parents)
        if sparse.issparse(value) and value.ndim == 2 and (self.tables or math.prod(value.shape) > MAX_DENSE_SIZE):
            return _encode_sparse(value)
        if self.tables and is_pandas_table(value):
            return self._convert_table(value)
        # Methods are looked up on the type, because an instance's __getattr__ may raise or return anything.
        if hasattr(type(value), "toarray"):
            return self._convert_array(np.asarray(value.toarray()), parents)
        if hasattr(type(value), "__array__"):
            entries = self._convert_array(np.asarray(value), parents)
            if is_pandas_table(value) and value.ndim == 2:
                return msgpack.Ext(FRAME, msgpack.encode([list(map(self._convert_key, value.columns)), entries]))
            return entries
        if (mapping := get_mapping(value)) is not None:
            return self._convert_mapping(mapping, parents)
        if isinstance(value, Set):
            return self._convert_items(_sort_if_possible(value), parents)
        if isinstance(value, Sequence | ValuesView | Iterator):
            return self._convert_items(value, parents)
        return _encode_opaque(_get_type_name(value))

    def _convert_items(self, values: Iterable[Any], parents: tuple[int, ...]) -> object:
        max_length = MAX_COST if isinstance(values, list | tuple) else MAX_LAZY_LENGTH
        initial_cost = self.cost
        items = []
        for value in values:
            items.append(self.convert(value, parents))
            if len(items) > max_length or self._is_over_budget(initial_cost):
                return self._discard_container(initial_cost)
        return items

    def _convert_mapping(self, mapping: Mapping[Any, Any], parents: tuple[int, ...]) -> object:
        initial_cost = self.cost
        items: dict[object, object] = {}
        for key, value in mapping.items():
            name = key if self.exact and _is_encodable_key(key) else self._convert_key(key)
            item = self.convert(value, parents)
            if name is key or name not in items:  # the key 1 must not overwrite the key "1"
                items[name] = item
            if self._is_over_budget(initial_cost):
                return self._discard_container(initial_cost)
        return items

    def _convert_key(self, key: object) -> str:
        try:
            return _format_key(key)
        except BaseException as error:
            self.record_error(key, error)
            return _escape_surrogates(f"<{_get_type_name(key)}>")

    def _convert_table(self, table: Any) -> msgpack.Ext:
        """Encode a DataFrame or Series. Labels and entries that are not numbers, such as dates, become text."""

        def convert_entry(entry: Any, is_nested: bool = False) -> object:
            if isinstance(entry, tuple) and not is_nested:
                return [convert_entry(part, True) for part in entry]
            try:
                is_number = isinstance(entry, numbers.Complex | np.bool_) and not isinstance(entry, np.timedelta64)
                return None if entry is None else self._convert_scalar(entry if is_number else str(entry))
            except BaseException as error:
                return self.record_error(entry, error)

        columns = [table] if table.ndim == 1 else [table.iloc[:, index] for index in range(table.shape[1])]
        names = None if table.ndim == 1 else list(map(convert_entry, table.columns))
        entries = [list(map(convert_entry, column)) for column in columns]
        return msgpack.Ext(TABLE, msgpack.encode((list(map(convert_entry, table.index)), names, entries)))

    def _is_over_budget(self, initial_cost: int) -> bool:
        return self.cost - initial_cost > MAX_COST

    def _discard_container(self, initial_cost: int) -> msgpack.Ext:
        """Refund the container's cost, so that the enclosing containers stay within their budgets."""
        self.discarded_cost += self.cost - initial_cost
        self.cost = initial_cost
        return _encode_opaque("value that is too large")


def _is_float_list(values: list[Any]) -> bool:
    try:
        return set(map(type, values)) <= {float, np.float64}
    except TypeError:  # a metaclass can make a type unhashable
        return False


def _raise_if_fatal(error: BaseException) -> None:
    if issubclass(type(error), MemoryError | KeyboardInterrupt):
        raise error


@contextmanager
def _suppress_nonfatal() -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        _raise_if_fatal(error)


@contextmanager
def _ignore_warnings() -> Iterator[None]:
    """Override the student's warning filters and floating-point error handling."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield


def _get_type_name(value: object) -> str:
    """Return the name of `value`'s type without running code of its metaclass."""
    return str.__str__(vars(type)["__name__"].__get__(type(value)))


def _escape_surrogates(text: str) -> str:
    return str.encode(text, errors="backslashreplace").decode()


def _format_key(key: Any) -> str:
    if type(key) is str and key.isascii():
        return key
    if isinstance(key, str):
        escaped = _escape_surrogates(key)
        return key if type(key) is str and escaped == key else escaped
    if isinstance(key, np.number | np.bool_):
        key = key.item()
    with _ignore_warnings():
        return _escape_surrogates(ascii(key))


def _is_encodable_key(key: Any) -> bool:
    if type(key) is tuple:
        return all(map(_is_encodable_key, key))
    if type(key) is str:
        return _escape_surrogates(key) == key
    return -(2**63) <= key < 2**64 if type(key) is int else key is None or type(key) in (bool, float, bytes)


def _sort_if_possible(values: Iterable[Any]) -> Iterable[Any]:
    items = list(islice(values, MAX_COST + 1))
    with _suppress_nonfatal():
        return sorted(items)
    return items


def find_aliased_paths(value: object, arguments: object) -> list[ValuePath]:
    """Return the paths of the parts of `value` that alias a part of `arguments`, shallowest first.

    A path holds list indices and dict keys, as in `deserialize(serialize(value))`. A part is an alias if it is a
    list, dict or table of `arguments`, or if its buffer overlaps one of theirs. `arguments` is a container of all the
    arguments. Like `serialize`, this raises only MemoryError and KeyboardInterrupt. It consumes no iterator.
    """
    paths: list[ValuePath] = []
    with _ignore_warnings(), _suppress_nonfatal():
        argument_parts = [part for _, part in _walk_parts(arguments)]
        mutable_ids = {id(part) for part in argument_parts if isinstance(part, list | dict) or is_pandas_table(part)}
        buffers = [(buffer, is_pandas_table(part)) for part in argument_parts for buffer in _get_buffers(part)]
        for path, part in _walk_parts(value):
            with _suppress_nonfatal():
                if id(part) in mutable_ids or _overlaps_buffers(part, buffers):
                    paths.append(path)
            if len(paths) == MAX_PATH_COUNT:
                break
    return paths


def is_required_path(path: Sequence[int | str], expected: Any) -> bool:
    """Return whether the reference's deserialized result `expected` has an array or a container at `path`."""
    for step in path:
        if isinstance(expected, dict) and isinstance(step, str):
            if step not in expected:
                return False
            expected = expected[step]
        elif isinstance(expected, list) and isinstance(step, int) and expected:
            expected = expected[max(0, min(step, len(expected) - 1))]
        else:
            break
    return not (expected is None or isinstance(expected, numbers.Number | str))


def _walk_parts(value: object) -> Iterator[tuple[ValuePath, Any]]:
    """Yield `value` and its parts breadth first, with their paths. Each container is expanded once."""
    queue: deque[tuple[ValuePath, Any]] = deque([((), value)])
    expanded: dict[int, object] = {}  # holds references, so that no id is reused
    remaining_count = MAX_VISITED_COUNT
    while queue:
        path, part = queue.popleft()
        yield path, part
        if type(part) is np.ndarray and part.dtype != object or id(part) in expanded:
            continue
        expanded[id(part)] = part
        with _suppress_nonfatal():
            for step, child in islice(_get_children(part), remaining_count):
                remaining_count -= 1
                if type(child) is not float:
                    queue.append(((*path, step), child))


def _get_children(value: Any) -> Iterable[tuple[int | str, Any]]:
    if type(value) is list and _is_float_list(value):
        return ()
    if isinstance(value, list | tuple | deque | ValuesView) or isinstance(value, np.ndarray) and value.dtype == object:
        return enumerate(value)
    mapping = get_mapping(value)
    return () if mapping is None else ((_format_key(key), item) for key, item in mapping.items())


def _get_buffers(value: Any) -> list[np.ndarray]:
    if isinstance(value, np.ndarray):
        return [value]
    if sparse.issparse(value):
        return [value.data] if isinstance(getattr(value, "data", None), np.ndarray) else []
    if is_pandas_table(value):
        return [np.asarray(value)] if value.ndim == 1 else [np.asarray(column) for _, column in value.items()]
    return []


def _overlaps_buffers(value: Any, buffers: list[tuple[np.ndarray, bool]]) -> bool:
    """Test `value` against (buffer, is_table) pairs. Two tables never overlap, because pandas copies on write."""
    is_table = is_pandas_table(value)
    return any(
        np.shares_memory(buffer, argument_buffer, max_work=MAX_OVERLAP_WORK)
        for buffer in _get_buffers(value)
        for argument_buffer, is_argument_table in buffers
        if not (is_table and is_argument_table)
    )


def _encode_array(code: int, array: np.ndarray) -> msgpack.Ext:
    is_column_major = array.flags.f_contiguous and not array.flags.c_contiguous
    return msgpack.Ext(code, msgpack.encode((array.dtype.str, array.shape, is_column_major, array.tobytes("A"))))


def _encode_sparse(matrix: Any) -> msgpack.Ext:
    entries = matrix.tocoo()
    parts = [_encode_array(ARRAY, part) for part in (entries.data, entries.row, entries.col)]
    return msgpack.Ext(SPARSE, msgpack.encode([list(map(int, entries.shape)), *parts]))


def _decode_entry(entry: Any) -> Any:
    if isinstance(entry, tuple):
        return tuple(map(_decode_entry, entry))
    if not isinstance(entry, msgpack.Ext):
        return entry
    if entry.code not in (INTEGER, COMPLEX, OPAQUE, ARRAY):
        raise ValueError("not an entry of a table")
    return _decode_extension(entry.code, memoryview(entry.data))


def _decode_frame(content: memoryview) -> Any:
    """Decode `content` as a `FrameArray` or `FrameRows`, or as plain entries if they do not match the columns."""
    column_names, entries = msgpack.decode(content, type=tuple[list[str], Any], ext_hook=_decode_extension)
    if isinstance(entries, Opaque):
        return entries
    if isinstance(entries, np.ndarray) and entries.shape[1:] == (len(column_names),):
        frame: FrameArray | FrameRows = entries.view(FrameArray)
    elif type(entries) is list and all(type(row) is list and len(row) == len(column_names) for row in entries):
        frame = FrameRows(entries)
    else:
        return entries
    frame.column_names = column_names
    return frame


def _decode_table(content: memoryview) -> Any:
    """Decode `content` as a Series or a DataFrame. Raise ValueError if its lengths are inconsistent."""
    import pandas as pd

    index, names, columns = _TABLE_PARTS.decode(content)
    if any(len(column) != len(index) for column in columns) or len(columns) != (1 if names is None else len(names)):
        raise ValueError("not a table")
    index, *columns = (list(map(_decode_entry, entries)) for entries in (index, *columns))
    if names is None:
        return pd.Series(columns[0], index)
    return pd.DataFrame(dict(enumerate(columns)), index).set_axis(list(map(_decode_entry, names)), axis=1)


def _encode_opaque(name: str) -> msgpack.Ext:
    return msgpack.Ext(OPAQUE, name.encode(errors="replace"))


def _decode_extension(code: int, content: memoryview) -> Any:
    """Decode the `content` of the MessagePack extension `code`. An unknown `code` gives an `Opaque`."""
    if code == SPARSE:  # by coordinates, which SciPy checks, and whose memory does not depend on the shape
        size, *parts = _SPARSE_PARTS.decode(content)
        values, rows, columns = (_decode_extension(ARRAY, memoryview(part.data)) for part in parts)
        return sparse.coo_matrix((values, (rows, columns)), size)
    if code == TABLE:
        return _decode_table(content)
    if code == FRAME:
        return _decode_frame(content)
    if code == INTEGER:
        return int.from_bytes(content, signed=True)
    if code == COMPLEX:
        return complex(*_COMPLEX_PARTS.unpack(content))
    if code != ARRAY:
        return Opaque(bytes(content[:80]).decode(errors="replace"))
    dtype, shape, is_column_major, data = _ARRAY_PARTS.decode(content)
    if dtype not in NUMERIC_DTYPES or any(not 0 <= length < MAX_AXIS_LENGTH for length in shape):
        raise ValueError("not a numeric array")
    return np.frombuffer(data, dtype).reshape(shape, order="F" if is_column_major else "C").copy("K")


def _decode_exact_extension(code: int, content: memoryview) -> object:
    """Decode like `_decode_extension`, and also restore tuples, NumPy scalars, generators and CSR matrices."""
    if code == GENERATOR:
        return decode_generator(bytes(content))
    if code == SPARSE:
        return _decode_extension(code, content).tocsr()
    if code == TUPLE:
        return tuple(deserialize(bytes(content), exact=True))
    return _decode_extension(ARRAY, content)[()] if code == SCALAR else _decode_extension(code, content)
