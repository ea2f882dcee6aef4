"""Loads a tree-sitter grammar."""

from functools import cache
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

from tree_sitter import Language


@cache
def grammar(name: str) -> Language:
    """The package's own start-up takes a tenth of a hook's whole time, so its extension is loaded by itself."""
    package = PathFinder.find_spec(f"tree_sitter_{name}")
    binding = package and PathFinder.find_spec(f"tree_sitter_{name}._binding", package.submodule_search_locations)
    if not (binding and binding.loader):
        return Language(import_module(f"tree_sitter_{name}").language())
    module = module_from_spec(binding)
    binding.loader.exec_module(module)
    return Language(module.language())
