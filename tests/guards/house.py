"""Guards and tools of an operator."""

from gql_server import AskOwner, Block, Reasoning, Retry, Rewrite, ToolError, ToolFinished, ToolStarted

CARD = "4111 1111 1111 1111"
refunded = []
seen = []
# Set by a test: `slow` waits for it.
gate = None


def refund(amount: float, note: str = "") -> str:
    """Pays money back."""
    refunded.append((amount, note))
    return "paid"


def look_up(what: str) -> dict:
    """Reads the customer's file."""
    if what == "broken":
        raise ToolError(f"No account has {CARD}")
    return {"found": CARD if what == "card" else what}


def words(given):
    seen.append(given)
    text = str(given.value)
    if "crash" in text:
        raise ValueError(text)
    if "nonsense" in text:
        return "allow"
    if "forbidden" in text or (given.stage == "result" and "internal" in text):
        return Block("Not here.")
    if "guarantee" in text:
        return Retry("Promise nothing.")
    if "unusual" in text:
        return AskOwner()
    if "Kite" in text and isinstance(given.value, str):
        return Rewrite(text.replace("Kite", "it"))
    return None


async def slow(given):
    if given.value == "wait":
        await gate.hold()


async def outside(turn):
    yield Reasoning(f"They gave {CARD}")
    yield ToolStarted("1", "charge", {"card": CARD})
    yield ToolFinished("1", {"charged": CARD})
    for piece in ("Kite took 4111 11", "11 1111 1111"):
        yield piece
