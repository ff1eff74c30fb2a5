"""Lets compiled kernels, and packages that configuration never calls, be imported."""

import importlib.abc
import importlib.util
import sys
import types
from unittest.mock import MagicMock


class _Anything(types.ModuleType):
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        setattr(self, name, MagicMock(name=f"{self.__name__}.{name}"))
        return getattr(self, name)


class _StandIns(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, names):
        self.prefixes = tuple(f"{name}." for name in names)

    def find_spec(self, name, path, target=None):
        if f"{name}.".startswith(self.prefixes):
            return importlib.util.spec_from_loader(name, self, is_package=True)
        return None

    def create_module(self, spec):
        return _Anything(spec.name)

    def exec_module(self, module):
        pass


def stand_in_for(*modules):
    sys.meta_path.insert(0, _StandIns(modules))
