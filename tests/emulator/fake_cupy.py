"""The little of CuPy that pylenet uses, on NumPy, and as strict: host and device arrays do not mix,
and an array has only the attributes that CuPy's has."""

import operator
from types import SimpleNamespace

import numpy as np

_METHODS = {"all", "any", "argmax", "argmin", "astype", "copy", "max", "mean", "min", "sum"}
_METHODS |= {"reshape", "transpose", "fill"}
_FIELDS = {"dtype", "itemsize", "ndim", "shape", "size"}


class OutOfMemoryError(MemoryError):
    pass


def reset():
    state.device, state.stream, state.most_bytes = 0, 0, float("inf")
    state.copies = state.waits = 0


state = SimpleNamespace()
reset()


def _host(value):
    if isinstance(value, list | tuple):
        return type(value)(map(_host, value))
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return value._array if isinstance(value, ndarray) else value


def _device(value):
    return ndarray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, array):
        self._array, self.device = array, SimpleNamespace(id=state.device)
        self.data = SimpleNamespace(ptr=array.ctypes.data if array.size else 0)
        self.flags = SimpleNamespace(c_contiguous=array.flags.c_contiguous)

    def __getattr__(self, name):
        if name not in _METHODS | _FIELDS:
            raise AttributeError(name)
        member = getattr(self._array, name)
        return member if name in _FIELDS else lambda *a, **k: _device(member(*a, **k))

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __array_ufunc__(self, ufunc, method, *inputs, out=None):
        options = {"out": tuple(map(_host, out))} if out else {}
        return _device(getattr(ufunc, method)(*map(_host, inputs), **options))

    def __array_function__(self, function, types, arguments, options):
        return _device(function(*_host(arguments), **options))

    @property
    def T(self):
        return self.transpose()

    def __dlpack_device__(self):
        return 2, self.device.id

    def __getitem__(self, index):
        return _device(self._array[_host(index)])

    def __setitem__(self, index, value):
        self._array[_host(index)] = _host(value)

    def __len__(self):
        return len(self._array)

    def __iter__(self):
        return map(_device, self._array)

    def __format__(self, spec):
        return format(self.get(), spec)

    def get(self):
        state.copies += 1
        return self._array.copy()


for _name, _convert in {"float": float, "int": int, "bool": operator.truth}.items():
    setattr(ndarray, f"__{_name}__", lambda self, convert=_convert: convert(self.get()))


def empty(shape, dtype):
    if np.prod(shape) * np.dtype(dtype).itemsize > state.most_bytes:
        raise OutOfMemoryError(f"Out of memory allocating {np.prod(shape):,} values")
    array = np.empty(shape, dtype)
    array.reshape(-1).view(np.uint8)[...] = 0xFF  # NaN
    return ndarray(array)


def zeros(shape, dtype):
    array = empty(shape, dtype)
    array[...] = 0
    return array


def asarray(value, blocking=False):
    if isinstance(value, ndarray):
        return value
    state.copies += 1
    value = np.asarray(value)
    array = empty(value.shape, value.dtype)
    array._array[...] = value
    return array


def from_dlpack(value):
    return ndarray(value.__dlpack__(stream=state.stream or 1))


def _synchronize():
    state.waits += 1


cuda = SimpleNamespace(
    get_current_stream=lambda: SimpleNamespace(ptr=state.stream, synchronize=_synchronize),
    memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
    runtime=SimpleNamespace(getDevice=lambda: state.device, deviceSynchronize=_synchronize),
)
