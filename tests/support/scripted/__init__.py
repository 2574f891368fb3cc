"""Scripted servers: what is known of later Agent Mail releases, played before the real upstream."""

from tests.support.scripted.differences import DIFFERENCES, PROFILES
from tests.support.scripted.server import Scripted

__all__ = ["DIFFERENCES", "PROFILES", "Scripted"]
