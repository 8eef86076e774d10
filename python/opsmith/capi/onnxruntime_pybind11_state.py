from opsmith import Error, get_available_providers, get_device

Fail = InvalidArgument = InvalidGraph = InvalidProtobuf = NoSuchFile = NoModel = RuntimeException = EPFail = (
    Error
)
NotImplemented = Error

__all__ = [
    "EPFail",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "NoModel",
    "NoSuchFile",
    "NotImplemented",
    "RuntimeException",
    "get_available_providers",
    "get_device",
]
