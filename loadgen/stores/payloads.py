"""Gives the part of a message, a job or a call's body that can be compared between runs."""

import itertools
import re

# The tap keeps this much of what a step sends to the world outside.
PAYLOAD_BYTES = 4096
_WORDS = re.compile(r"""[^\s,;"'<>()\[\]{}&]+|.""", re.DOTALL)
_WORDS_OF_A_CUT_PAYLOAD = 10


def start_of(payload: str, most_words: int = 400) -> str:
    """It counts words and not bytes, or the length of each token would decide where the payload ends."""
    words = [match[0] for match in itertools.islice(_WORDS.finditer(payload), most_words + 1)]
    if len(words) <= most_words and len(payload.encode()) >= PAYLOAD_BYTES:
        return "".join(words[:-1][:_WORDS_OF_A_CUT_PAYLOAD])
    return "".join(words[:most_words])
