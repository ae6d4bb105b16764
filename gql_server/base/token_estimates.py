"""Estimates tokens from the size of text in UTF-8, where no model has counted them.

Tokenizers differ, but bytes follow them far better than characters do: Chinese takes three bytes for each character,
and about one token for four bytes, as English does.
"""

_USUAL_BYTES_PER_TOKEN = 4
# For deciding what fits, where too low a count gets a request refused.
CAUTIOUS_BYTES_PER_TOKEN = 3.0


def estimated_tokens(size: int) -> int:
    """The likely number of tokens in so many bytes."""
    return -(-size // _USUAL_BYTES_PER_TOKEN)
