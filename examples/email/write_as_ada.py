"""Stands in for a customer's mail provider: signs a mail from Ada, and hands it to the bridge."""

import os
import smtplib
import sys
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate, make_msgid
from pathlib import Path

import dkim

mail = EmailMessage(SMTP)
mail["From"] = "Ada <ada@customer.example>"
mail["To"] = os.environ["ADDRESS"]
mail["Subject"] = sys.argv[1]
mail["Date"] = formatdate()
mail["Message-ID"] = make_msgid(domain="customer.example")
mail.set_content(sys.argv[2])
raw = mail.as_bytes()
signature = dkim.sign(raw, b"test", b"customer.example", Path("keys/test._domainkey.customer.example.key").read_bytes())
with smtplib.SMTP("127.0.0.1", int(os.environ["LISTEN_PORT"]), "customer.example") as bridge:
    bridge.sendmail("ada@customer.example", [os.environ["ADDRESS"]], signature + raw)
