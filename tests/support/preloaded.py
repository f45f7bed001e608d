"""What forks of the command line start with."""

import gc
import pkgutil
from importlib import import_module

import tuner.api

for module in pkgutil.iter_modules(tuner.api.__path__, "tuner.api."):
    import_module(module.name)
import_module("tuner.__main__")
gc.freeze()
