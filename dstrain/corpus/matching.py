"""When two sentences count as the same for finding dev and test text in training text."""

import unicodedata


def match_key(sentence: str) -> str:
    """Ignores character width, spacing, and the two styles of Japanese comma and full stop."""
    key = "".join(unicodedata.normalize("NFKC", sentence).split())
    return key.replace("、", ",").replace("。", ".")
