"""The built-in guards, which replace what a pattern matches, in a whole text or as it streams."""

from collections.abc import Callable, Iterable

import regex
from stdnum import luhn

from gql_server.base.values import Json

# No pattern looks further behind its match than this, or more than one character ahead of it.
_CONTEXT = 2


class Pattern:
    def __init__(self, source: str, mark: str, confirm: Callable[[str], int] = len) -> None:
        """`confirm` gives the length of the start of a match that is to be replaced, which is 0 for a false alarm."""
        self.mark = mark
        self.confirm = confirm
        self.whole = regex.compile(source)
        # It never matches in full. Its partial matches are those that more text could complete or lengthen.
        self.unfinished = regex.compile(rf"(?:{source})\Z(?s:.)")

    def redact(self, value: Json) -> Json:
        """Replaces the matches in a text, or in the keys, texts and numbers of a JSON value."""
        if isinstance(value, str):
            return Redactor(self).feed(value, is_last=True) if self.whole.search(value) else value
        if isinstance(value, dict):
            return {self.redact(key): self.redact(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.redact(item) for item in value]
        if isinstance(value, int) and (redacted := self.redact(str(value))) != str(value):
            return redacted
        return value


class Redactor:
    """Redacts one text that arrives in pieces. It holds back only an end that could still be part of a match."""

    def __init__(self, pattern: Pattern) -> None:
        self.has_matched = False
        self._pattern = pattern
        self._before = ""
        self._held = ""

    def feed(self, piece: str, *, is_last: bool = False) -> str:
        """Returns the text that is safe to pass on."""
        pattern, at = self._pattern, len(self._before)
        text = self._before + self._held + piece
        first = pattern.whole.search(text, at, partial=True)
        if not first or first.start() == len(text):
            self._before, self._held = text[-_CONTEXT:], ""
            return text[at:]
        passed: list[str] = []
        copied, undecided = at, -1
        while True:
            if undecided < at:
                unfinished = None if is_last else pattern.unfinished.search(text, at, partial=True)
                undecided = unfinished.start() if unfinished else len(text)
            match = pattern.whole.search(text, at)
            if not match or match.start() >= undecided:
                break
            length = pattern.confirm(match[0])
            at = match.start() + (length or 1)
            if length:
                passed += text[copied : match.start()], pattern.mark
                copied, self.has_matched = at, True
        self._before, self._held = text[:undecided][-_CONTEXT:], text[undecided:]
        return "".join(passed) + text[copied:undecided]


# What people and word processors put between a card's groups of digits.
_GAP = r"(?:[\s.\p{Pd}\u200b]{1,3})"
# The networks' prefixes, each with the lengths that it issues: Visa, Mastercard and Mir, American Express, Diners,
# JCB, and Maestro, Discover and UnionPay.
_ISSUED = regex.compile(
    r"4\d{15}(\d{3})?|(5[1-5]|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12}(\d\d)?|35\d{14,17}|(5[06-8]|6\d)\d{14,17}"
)
_GROUP = regex.compile(r"\d+")


def _card_length(candidate: str) -> int:
    """The longest run of its first groups that is a card's number, since an expiry date or a code may follow."""
    digits, length = "", 0
    for group in _GROUP.finditer(candidate):
        digits += "".join(str(int(digit)) for digit in group[0])  # digits of any script
        if _ISSUED.fullmatch(digits) and luhn.is_valid(digits):
            length = group.end()
    return length


# Not a phone number, and not the end of a longer number or of a fraction.
_CARDS = rf"(?<!\+|\d\.?)\d{{4}}(?:{_GAP}?\d){{9,15}}(?!\d)"

_SECRETS = "|".join(
    [
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
        r"(?:[\w\s+/=\\:,]|-\w){0,16000}(?:-----END [A-Z ]{1,40}-----)?",
        r"(?<![A-Za-z0-9])(?:"
        r"sk-[\w-]{20,400}"  # OpenAI, Anthropic, OpenRouter, DeepSeek
        r"|(?:[sr]k_(?:live|test)|whsec|gsk|gh[pousr]|github_pat|hf|npm)_\w{20,400}"  # Stripe, Groq, GitHub and others
        r"|(?:xox[abeprs]|xapp|glpat)-[\w-]{20,400}"  # Slack, GitLab
        r"|gqs_[\w-]{20,400}"  # this server
        r"|AIza[\w-]{35}"  # Google
        r"|A[KS]IA[A-Z0-9]{16}"  # AWS
        r"|eyJ[\w-]{8,2000}\.eyJ[\w-]{8,8000}\.[\w-]{8,2000}"  # a JSON Web Token
        r")",
    ]
)


def _secret_length(candidate: str) -> int:
    """Words with hyphens, as in sk-learn-for-beginners, are no key."""
    return 0 if regex.fullmatch(r"[a-z_-]+", candidate) else len(candidate)


PATTERNS = {
    "cards": Pattern(_CARDS, "[card number]", _card_length),
    "secrets": Pattern(_SECRETS, "[secret]", _secret_length),
}


def redacted_by(guards: Iterable[str], value: Json) -> Json:
    """The value after the patterns among these guards."""
    for name in guards:
        value = PATTERNS[name].redact(value) if name in PATTERNS else value
    return value


def is_stored_form(stored: str, sent: str) -> bool:
    """Whether a text that a client sends again is the stored one, but for what patterns have replaced."""
    if stored == sent:
        return True
    for pattern in PATTERNS.values():
        sent = pattern.redact(sent) if pattern.mark in stored else sent
    return stored == sent
