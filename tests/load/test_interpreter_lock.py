"""Work on the event loop must not hand the interpreter's lock to a busy thread, which is slow to give it back."""

import sys
import threading
import time

import orjson
import pytest

from gql_server.base.large_json import load_large
from gql_server.base.search_terms import indexed_terms, query_spellings, query_terms

TEXT = "L'été, fetchUserProfile a déjà répondu 你好世界 " * 5_000
ROWS = orjson.dumps([{"word": word, "tags": [word]} for word in TEXT.split()])


def read_json():
    for _ in load_large(ROWS, orjson.loads).__await__():
        pass


def turns_of_another_thread(work):
    turns, done = 0, threading.Event()

    def take_turns():
        nonlocal turns
        while not done.is_set():
            turns += 1
            time.sleep(0)

    interval, thread = sys.getswitchinterval(), threading.Thread(target=take_turns)
    # So that the lock is only ever given up, and never taken away.
    sys.setswitchinterval(60)
    try:
        thread.start()
        before = turns
        work()
        return turns - before
    finally:
        done.set()
        sys.setswitchinterval(interval)
        thread.join()


@pytest.mark.parametrize(
    "work",
    [
        lambda: list(indexed_terms(TEXT)),
        lambda: query_terms(TEXT),
        lambda: query_spellings(TEXT.replace(" ", "-", 99)),
        read_json,
    ],
    ids=["indexing", "searching", "searching with hyphens", "reading JSON"],
)
def test_matching_text_keeps_the_lock(work):
    work()  # A first call may import a module, which reads a file.
    assert turns_of_another_thread(work) == 0
