"""Imports of the libraries that only an extra installs."""

import importlib
from typing import Any


class MissingExtraError(ImportError):
    """A feature's library is not installed."""


def require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this needs {error.name}, from pylenet's extra '{extra}'; in the project's folder, "
            f'run `pip install ".[{extra}]"`'
        ) from None
