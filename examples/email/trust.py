"""Who wrote a mail. Anybody can write any From, so it counts only if its own domain has signed the mail (DKIM)."""

import re
import uuid
from collections.abc import Callable
from email.message import EmailMessage
from email.utils import getaddresses

import dkim
import dns.resolver

# Gives the DKIM record under a name such as `mail._domainkey.example.com.`, or None if there is none.
FindKey = Callable[[str], bytes | None]

ADDRESS = re.compile(r"[a-z0-9_+'=&-]+(?:\.[a-z0-9_+'=&-]+)*@([a-z0-9-]+(?:\.[a-z0-9-]+)+)")
MAX_SIGNATURES = 5


class Refused(Exception):
    """Sending the mail again would not help. The sender is told why."""


def key_from_dns(name: str) -> bytes | None:
    """A DNS server's failure is raised, so that the mail is put off and not refused."""
    try:
        return b"".join(dns.resolver.resolve(name, "TXT")[0].strings)
    except (dns.resolver.NXDOMAIN, dns.resolver.NoAnswer):
        return None


def verify(raw: bytes, our_address: str, find_key: FindKey) -> tuple[str, str, EmailMessage]:
    """Gives the sender's address, an id that each copy of the mail shares, and the headers that are signed."""
    try:
        checker = dkim.DKIM(raw)
    except dkim.DKIMException:
        raise Refused("The mail's headers are malformed.") from None
    authors = _addresses(checker.headers, b"from")
    if len(authors) != 1 or not (sender := ADDRESS.fullmatch(authors[0])):
        raise Refused("From must hold one plain address.")

    signatures = [value for name, value in checker.headers if name.lower() == b"dkim-signature"]
    for index, signature in enumerate(signatures[:MAX_SIGNATURES]):
        try:
            tags = dkim.util.parse_tag_value(signature)
            # With `l`, only the start of the body is signed, and anybody can add to it.
            if tags.get(b"d", b"").lower() != sender[1].encode() or b"l" in tags or tags.get(b"a") != b"rsa-sha256":
                continue
            if not checker.verify(index, dnsfunc=lambda name, timeout: find_key(name.decode())):
                continue
        except (dkim.DKIMException, dkim.util.InvalidTagValueList, ValueError):
            continue
        headers = checker.signed_headers
        signed = EmailMessage()
        for name, value in headers:
            signed.set_raw(name.decode(), value.decode(errors="replace").strip())
        # Or else whoever once got a mail from the sender could pass it on to us in their name.
        is_for_us = our_address in _addresses(headers, b"to", b"cc")
        if is_for_us and _addresses(headers, b"from") == authors and "Date" in signed:
            identity = (sender[0], str(signed["Date"]), str(signed["Subject"]), b"".join(tags[b"bh"].split()))
            return sender[0], str(uuid.uuid5(uuid.NAMESPACE_URL, repr(identity))), signed
    raise Refused(f"The mail needs a DKIM signature by {sender[1]}, over From, Date and our address in To or Cc.")


def _addresses(headers: list[tuple[bytes, bytes]], *names: bytes) -> list[str]:
    values = [" ".join(value.decode("ascii", "replace").split()) for name, value in headers if name.lower() in names]
    return [address.lower() for _, address in getaddresses(values)]
