"""What a site says about the use of its content, as opposed to fetching it."""

from .page import page_preferences
from .preferences import Preference, combine, read_purposes
from .robots import RobotsUsage
from .tdmrep import TDMREP_PATH, TdmRep
from .vocabulary import PURPOSES

__all__ = [
    "PURPOSES",
    "TDMREP_PATH",
    "Preference",
    "RobotsUsage",
    "TdmRep",
    "combine",
    "page_preferences",
    "read_purposes",
]
