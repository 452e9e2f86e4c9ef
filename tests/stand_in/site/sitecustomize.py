"""Python runs this at start-up if its folder is on PYTHONPATH, so subprocesses get it too."""

import sys
from pathlib import Path


class BeforeCupy:
    """An import hook that finds nothing. It installs the stand-in just before CuPy loads."""

    def find_spec(self, name, path=None, target=None):
        if name == "cupy":
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
            sys.path.append(str(Path(__file__).parents[3]))
            from tests import stand_in

            stand_in.install()


sys.meta_path.insert(0, BeforeCupy())
