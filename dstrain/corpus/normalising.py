"""Which spellings of a text count as the same."""

import re
import unicodedata
from collections.abc import Sequence

# All but the signs and ideograph variants that NFC would swap for other characters.
_COMPOSABLE = re.compile(
    "[^\u2000\u2001\u2126\u212a\u212b\u2329\u232a\uf900-\ufaff\U0002f800-\U0002fa1f]+"
)
_STRAY_SHARE = 0.01


def composed(text: str) -> str:
    """The form that models learn, read and are scored in. Full-width forms stay."""
    if unicodedata.is_normalized("NFC", text):
        return text
    return _COMPOSABLE.sub(lambda run: unicodedata.normalize("NFC", run[0]), text)


def composed_lines(lines: Sequence[str]) -> Sequence[str]:
    """For a corpus. A stray line among composed ones does a model no harm, and is left alone."""
    changed = sum(composed(line) != line for line in lines)
    holds_composed = (not unicodedata.is_normalized("NFD", line) for line in lines)
    if changed and changed > _STRAY_SHARE * sum(holds_composed):
        return list(map(composed, lines))
    return lines


def match_key(sentence: str) -> str:
    """For finding held-out text in training text, whatever its widths, spaces and stops."""
    key = "".join(unicodedata.normalize("NFKC", sentence).split())
    return key.replace("、", ",").replace("。", ".")
