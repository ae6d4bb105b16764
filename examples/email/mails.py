"""Reading a customer's mail, and writing a reply."""

import re
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import format_datetime
from typing import Any

import webencodings
from markdownify import markdownify

from gql_server.client import Message, TextPart

# A name, a media type and the content.
Attachment = tuple[str, str, bytes]

MESSAGE_ID = re.compile(r"<[!-;=?-~]{1,250}>")


def is_automatic(mail: EmailMessage, envelope_sender: str) -> bool:
    """Tells bounces, absence notes and lists' mail, which must get no answer (RFC 3834)."""
    return (
        envelope_sender.lower().partition("@")[0] in ("", "<>", "mailer-daemon")
        or not mail.get("Auto-Submitted", "no").lower().startswith("no")
        or mail.get("Precedence", "").lower() in ("bulk", "junk", "list", "auto_reply")
        or any(name in mail for name in ("List-Id", "X-Autoreply", "X-Autorespond"))
        or mail.get_content_type() == "multipart/report"
    )


def read(part: EmailMessage) -> tuple[str, list[Attachment]]:
    """Gives the text and the attachments of a mail, or of a part of one."""
    kind = part.get_content_type()
    if kind == "message/rfc822":
        return "", [(part.get_filename("mail.eml"), kind, part.get_content().as_bytes())]
    if part.is_multipart():
        children = [read(child) for child in part.get_payload()]
        texts = [text for text, _ in children if text]
        text = "\n\n".join(texts[:1] if kind == "multipart/alternative" else texts)
        return text, [file for _, files in children for file in files]
    content = part.get_payload(decode=True)
    if kind not in ("text/plain", "text/html") or part.is_attachment() or part.get_filename():
        return "", [(part.get_filename("attachment"), kind, content)] if content else []
    # Mail programs name charsets as loosely as web pages do, such as gb2312 for GBK.
    text, _ = webencodings.decode(content, webencodings.lookup(part.get_content_charset("")) or "utf-8")
    if kind == "text/html":
        text = markdownify(text, strip=["img"], escape_asterisks=False, escape_underscores=False)
    return text.replace("\r\n", "\n").replace("\0", "").strip(), []


def without_history(text: str, our_address: str) -> str:
    """Drops the quote of our mail, in any language, and keeps what is written above, between or below its lines."""
    ours = re.escape(our_address)
    # Outlook does not mark the quote. It begins with "From: our address", and another such line.
    outlook = rf"^(?:[-_]{{3}}.{{0,80}}\n\n?)?\**\w{{1,20}} ?:.{{0,100}}{ours}.{{0,200}}\n\**[\w ]{{1,20}}:"
    text = re.split(outlook, text, maxsplit=1, flags=re.MULTILINE | re.IGNORECASE)[0]
    # Others write "On Monday, our address wrote:", which may be wrapped, and then mark each line.
    attribution = rf"^(?:.{{1,200}}<\n)?.{{0,200}}{ours}.{{0,200}}(?:\n\w{{1,20}} ?)?: *\n+(?=>)"
    text = re.sub(rf"{attribution}|^>.*\n?", "", text, flags=re.MULTILINE | re.IGNORECASE)
    return re.sub(r"\n{3,}", "\n\n", text).strip()


def thread_of(mail: EmailMessage, subject: str) -> dict[str, str]:
    """What a reply needs to join the mail's thread. It is kept as the message's metadata."""
    headers = {name.lower(): value for name, value in mail.raw_items()}
    ids = MESSAGE_ID.findall(f"{headers.get('references', headers.get('in-reply-to'))} {headers.get('message-id')}")
    return {"subject": one_line(subject), "references": " ".join(ids[:1] + ids[1:][-19:])}


def one_line(text: str) -> str:
    """Text for a header. The library would decode an encoded word within it, which may hold a line break."""
    return " ".join("".join(char if char.isprintable() else " " for char in text[:300]).split()).replace("=?", "= ?")


def write(reply: Message, files: list[Attachment], thread: dict[str, Any], our_address: str, to: str) -> EmailMessage:
    subject = one_line(str(thread.get("subject") or "Your message"))
    mail = EmailMessage(SMTP.clone(refold_source="none", cte_type="7bit"))
    mail["From"] = our_address
    mail["To"] = to
    mail["Subject"] = subject if subject.lower().startswith("re:") else f"Re: {subject}"
    mail["Date"] = format_datetime(reply.created_at)
    # The same at each try, so that a mailbox can tell a second copy.
    mail["Message-ID"] = f"<{reply.id}.{our_address}>"
    if ids := MESSAGE_ID.findall(str(thread.get("references"))):
        # Raw, because the library would encode a long id, and no mail program would know it again.
        mail.set_raw("In-Reply-To", ids[-1])
        mail.set_raw("References", "\n ".join(ids))
    mail["Auto-Submitted"] = "auto-replied"
    mail["X-Auto-Response-Suppress"] = "All"
    sources = "".join(f"\n[{citation.marker}] {citation.title}" for citation in reply.citations)
    # A tool call stands between two parts.
    text = "\n\n".join(part.text.strip("\n") for part in reply.parts if isinstance(part, TextPart))
    mail.set_content(f"{text}\n{sources}".strip())
    for name, kind, content in files:
        maintype, subtype = kind.split("/")
        if maintype in ("message", "multipart"):  # which may not be encoded
            maintype, subtype = "application", "octet-stream"
        mail.add_attachment(content, maintype, subtype, filename=one_line(name))
    return mail
