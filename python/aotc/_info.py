"""What a library says about itself in `model_info`."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from aotc import _arrays


@dataclass(frozen=True)
class Port:
    """An input or output. An extent is a number, or the name or formula of a dynamic one."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]
    labels: tuple[str, ...] | None = field(default=None, repr=False)
    """If the model has strings here, each element is an index into these. An input takes the strings too."""
    keys: tuple[int | str, ...] | None = field(default=None, repr=False)
    """If the model gives a ZipMap's dicts here, each row is one of them, and these are its keys."""


@dataclass(frozen=True)
class Metadata:
    """What the ONNX file says about the model. `properties` are its `metadata_props`."""

    producer_name: str = ""
    producer_version: str = ""
    graph_name: str = ""
    graph_description: str = ""
    domain: str = ""
    description: str = ""
    version: int | None = None
    properties: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Entry:
    """One model of a library."""

    inputs: tuple[Port, ...] = ()
    outputs: tuple[Port, ...] = ()
    metadata: Metadata = field(default_factory=Metadata)


def port(info: Mapping[str, Any]) -> Port:
    tables = {key: tuple(info[key]) for key in ("labels", "keys") if key in info}
    return Port(info["name"], _arrays.dtype(info["dtype"], info["name"]), tuple(info["shape"]), **tables)


def metadata(info: Mapping[str, Any]) -> Metadata:
    known = {each.name for each in dataclasses.fields(Metadata)}
    return Metadata(**{key: value for key, value in info.get("metadata", {}).items() if key in known})
