"""The exceptions, whose messages are the command line's."""


class Error(Exception):
    """Something that the caller can put right. A fault in convmill itself is a RuntimeError."""


class ModelError(Error, ValueError):
    """A model that is damaged, unsupported or over a limit."""


class UsageError(Error, ValueError):
    """A wrong option or tensor, or a file that cannot be read or written."""


class ToolError(Error):
    """A compiler, emulator or driver that this machine lacks."""


class DeviceError(Error):
    """A call of the CUDA driver failed."""
