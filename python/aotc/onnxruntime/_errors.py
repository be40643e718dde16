"""The exceptions that programs catch from ONNX Runtime. Each is an `aotc.Error` too."""

from aotc._errors import Error


class Fail(Error):
    """The model is refused, or the run failed or was terminated."""


class InvalidArgument(Error):
    """A name, type, shape or value is wrong."""


class NoSuchFile(Error):
    """There is no model at the path."""


class InvalidProtobuf(Error):
    """The file is no ONNX model."""


class Unsupported(Error, NotImplementedError):
    """ONNX Runtime can do this, and aotc cannot. Programs know it as `NotImplemented`."""


class InvalidGraph(Error):
    """Never raised here, but programs name it."""


class RuntimeException(Error):
    """Never raised here, but programs name it."""


class EPFail(Error):
    """Never raised here, but programs name it."""
