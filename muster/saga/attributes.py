"""SAGA's attribute interface, in which `total_cpu_count` and `TotalCPUCount` are one name."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

from muster.saga import exceptions
from muster.saga.exceptions import BadParameter, DoesNotExist

Conversion = Callable[[Any], Any]


def folded(name: str) -> str:
    return name.replace("_", "").lower()


class Callback:
    """Override `cb`. Like any other callback, it is called again only if it returns True."""

    def cb(self, obj: Any, key: str, val: Any) -> bool | None:
        raise exceptions.NotImplemented(f"{type(self).__name__} must override cb(self, obj, key, val)")

    def __call__(self, obj: Any, key: str, val: Any) -> bool | None:
        return self.cb(obj, key, val)


class Attributes:
    """Values by name. A declared attribute is converted when set, and is None until then; others may be added."""

    _declared: ClassVar[Mapping[str, Conversion]] = {}
    _spellings: ClassVar[Mapping[str, str]] = {}

    def __init_subclass__(cls) -> None:
        cls._spellings = {folded(name): name for name in cls._declared}

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def _name(self, key: str) -> str:
        return self._spellings.get(folded(key), key)

    def set_attribute(self, key: str, value: Any) -> None:
        name = self._name(key)
        if value is None:
            self._values.pop(name, None)
            return
        try:
            self._values[name] = self._declared[name](value) if name in self._declared else value
        except (TypeError, ValueError, OverflowError) as error:
            raise BadParameter(f"{name} cannot be {value!r}: {error}") from None

    def get_attribute(self, key: str) -> Any:
        name = self._name(key)
        if name not in self._declared and name not in self._values:
            raise DoesNotExist(f"a {type(self).__name__} has no attribute {key!r}")
        return self._values.get(name)

    def remove_attribute(self, key: str) -> None:
        self.set_attribute(key, None)

    def attribute_exists(self, key: str) -> bool:
        """Whether the attribute is set."""
        return self._name(key) in self._values

    def list_attributes(self) -> list[str]:
        return list(self._values)

    def as_dict(self) -> dict[str, Any]:
        return dict(self._values)

    def from_dict(self, values: Mapping[str, Any]) -> None:
        for key, value in values.items():
            self.set_attribute(key, value)

    def get(self, key: str, default: Any = None) -> Any:
        return self._values.get(self._name(key), default)

    def clone(self) -> Self:
        return copy.deepcopy(self)

    set_vector_attribute = __setitem__ = set_attribute
    get_vector_attribute = __getitem__ = get_attribute
    __contains__ = attribute_exists

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_") or not (self._name(key) in self._declared or key in self._values):
            raise AttributeError(f"a {type(self).__name__} has no attribute {key!r}")
        return self.get_attribute(key)

    def __setattr__(self, key: str, value: Any) -> None:
        if key.startswith("_"):
            super().__setattr__(key, value)
        else:
            self.set_attribute(key, value)
