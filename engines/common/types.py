"""Type aliases that several layers use."""

from typing import Any, Literal, get_args

from numpy.typing import NDArray

Array = NDArray[Any]

Method = Literal["full", "network", "solver", "copy"]
"""The retargeting stages to run: the network and contact IK, only one of them, or neither."""
METHODS: tuple[Method, ...] = get_args(Method)
