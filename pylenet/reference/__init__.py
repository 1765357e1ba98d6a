"""Every kernel in plain float64 NumPy: the truth that the fast ones are checked against.

The functions match `pylenet.ops`. Each `NAME_backward` takes the forward call's arrays, then
`dout`, the gradient of the loss with respect to the output. Given CuPy arrays, they run on CuPy.
"""

from .images import *  # noqa: F403
from .kernels import *  # noqa: F403
from .learning import *  # noqa: F403
from .network import Network as Network
