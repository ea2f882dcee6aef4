"""Credentials and personal data in text: finding them, and masking them in any JSON value."""

from callwall.readers.secrets.masking import Masker, mask_for_log, result_masker
from callwall.readers.secrets.presets import DLP_PRESETS, GROUPS, PRESETS

__all__ = ["DLP_PRESETS", "GROUPS", "PRESETS", "Masker", "mask_for_log", "result_masker"]
