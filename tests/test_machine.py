import os
from itertools import product

from callwall.machine import RealPaths


def test_real_paths_agree_with_the_standard_library(tmp_path):
    (tmp_path / "dir").mkdir()
    (tmp_path / "file").touch()
    links = {"link": "dir", "dir/up": "..", "dir/link": "../file", "broken": "none/x", "top": tmp_path}
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)
    reals = RealPaths()
    for names in product(["dir", "file", "link", "up", "broken", "top", "none", "..", ".", ""], repeat=3):
        path = "/".join([str(tmp_path), *names])
        assert reals[path] == os.path.realpath(path)
