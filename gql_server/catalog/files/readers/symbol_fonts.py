"""Gives the characters that Office's symbol fonts draw. Their files hold other ones, such as "m" for the μ of 5 μm."""

UNKNOWN = "\ufffd"

# Windows stores a symbol font's characters either by their byte, or this far above it.
_PRIVATE_OFFSET = 0xF000
_GREEK = "".join(chr(code) for code in [*range(0x3B1, 0x3C2), *range(0x3C3, 0x3CA)])
_GREEK_KEYS = "abgdezhqiklmnxoprstufcyw"
_FONTS = {
    "symbol": {
        **{ord(same): same for same in "!#%&()+,./0123456789:;<=>?[]_{|}°±"},
        **dict(zip((_GREEK_KEYS + _GREEK_KEYS.upper()).encode(), _GREEK + _GREEK.upper(), strict=True)),
        **dict(zip(b"-\xa3\xa5\xac\xae\xb3\xb4\xb7\xb8\xb9\xbb\xd2\xd3\xd4\xd6", "-≤∞←→≥\u00d7•÷≠≈®©™√", strict=True)),
    },
    "wingdings": dict(zip(b"JLloqx\x9f\xa7\xa8\xdf\xe0\xe8\xfb\xfc\xfd\xfe", "☺☹●☐☐☒•▪☐←→→✗✓☒☑", strict=True)),
    "wingdings 2": dict(zip(b"OPQRST\xa3", "✗✓☒☑☒☒☐", strict=True)),
    "wingdings 3": {},
    "webdings": dict(zip(b"ar", "✓✗", strict=True)),
}


def is_symbol_font(font: str) -> bool:
    return font.lower() in _FONTS


def as_drawn(text: str, font: str, *, only_private: bool = False) -> str:
    """The text as the font shows it, with `UNKNOWN` for a symbol that is not listed here."""

    def drawn(character: str) -> str:
        is_private = 0 <= ord(character) - _PRIVATE_OFFSET <= 0xFF
        if not is_private and (only_private or ord(character) > 0xFF or not is_symbol_font(font)):
            return character
        byte = ord(character) & 0xFF
        return chr(byte) if chr(byte) in " \xa0" else _FONTS.get(font.lower(), {}).get(byte, UNKNOWN)

    return "".join(map(drawn, text))
