"""The exceptions, at the path that programs import them from.

Through `sys.modules["onnxruntime"]` this file is loaded a second time, so it must define none itself.
"""

from aotc.onnxruntime._errors import (
    EPFail,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    NoSuchFile,
    RuntimeException,
)
from aotc.onnxruntime._errors import Unsupported as NotImplemented

__all__ = [
    "EPFail",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "NoSuchFile",
    "NotImplemented",
    "RuntimeException",
]
