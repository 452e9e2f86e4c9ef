"""Write the files of format 2 in `kept/`: `python -m tests.storage.version_2.write`.

Run it after a change to the format, until format 2 is released. From then on, never run it.
"""

from pathlib import Path

from gpu_rf.backends.numpy.growing.grower import NumpyGrower
from tests.storage.version_1.write_more import write_folder

if __name__ == "__main__":
    write_folder(Path(__file__).resolve().with_name("kept"), NumpyGrower)
