"""What `record` keeps of the script's process from its very start."""

from typing import NamedTuple

from trainback._record.entropy import Entropy
from trainback._record.options import Options
from trainback._record.own_files import OwnFiles


class Process(NamedTuple):
    options: Options
    entropy: Entropy
    files: OwnFiles
