"""Errors that invalid input causes. Each message names that input."""


class SigncastError(Exception):
    """Base of all errors that are reported to the user without a traceback."""


class FormatError(SigncastError, ValueError):
    """A file cannot be read or written in its format."""


class RigError(SigncastError, ValueError):
    """A skeleton is not a usable humanoid."""


class RestPoseError(RigError):
    """A skeleton's rest pose is not a standing pose."""


class BackendError(SigncastError):
    """A backend is unavailable on this machine, or gives incorrect results."""


class MotionError(SigncastError, ValueError):
    """Frames do not match their rig, or contain invalid values."""
