"""Prints a token: `python sign_in.py ada`, or `python sign_in.py sam staff`.

In a real shop, your backend calls `token_for` after it has checked who the person is.
"""

import os
import sys
import time

import jwt


def token_for(subject: str, role: str = "customer") -> str:
    claims = {"iss": "https://bikes.example", "aud": "support", "exp": time.time() + 3600, "sub": subject, "role": role}
    return jwt.encode(claims, os.environ["JWT_SECRET"], "HS256")


if __name__ == "__main__":
    print(token_for(*sys.argv[1:]))
