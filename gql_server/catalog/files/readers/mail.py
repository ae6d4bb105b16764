"""Reads an email that was saved as .eml."""

import email
import email.policy
import json

from gql_server.catalog.files.readers.html import read_markup
from gql_server.catalog.files.readers.reading import Reading

_MOST_NAMED = 10


def read_mail(content: bytes) -> Reading:
    message = email.message_from_bytes(content, policy=email.policy.default)
    reading = Reading("")
    if body := message.get_body(("html", "plain")):
        body.set_param("charset", body.get_content_charset("utf-8"))
        text = body.get_content().replace("\r\n", "\n")
        reading = read_markup(text) if body.get_content_subtype() == "html" else Reading(text)
    headers = [f"{name}: {message[name]}\n" for name in ("From", "To", "Cc", "Date", "Subject") if message[name]]
    reading.text, reading.title = f"{''.join(headers)}\n{reading.text}", str(message["Subject"] or "")
    attached = [part for part in message.walk() if part is not body and (part.get_filename() or part.is_attachment())]
    if names := [json.dumps((part.get_filename() or "unnamed")[:100], ensure_ascii=False) for part in attached]:
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        reading.warnings.append(f"Its attachments were not read: {', '.join(names[:_MOST_NAMED])}{more}.")
    return reading
