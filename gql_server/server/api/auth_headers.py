"""What a request says of who makes it, and for whom."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

from gql_server.base.errors import BadInput
from gql_server.base.values import UNSTORABLE
from gql_server.conversations.sessions.inputs import check_label

ON_BEHALF_OF = "X-On-Behalf-Of"
VIEW_AS = "X-View-As"


class AuthHeaders(NamedTuple):
    authorization: str | None
    # Every value of each header that names an owner, unchecked.
    on_behalf_of: tuple[object, ...] = ()
    view_as: tuple[object, ...] = ()

    @classmethod
    def of_request(cls, headers: Iterable[tuple[bytes, bytes]]) -> Self:
        authorization, owners, viewed = None, [], []
        for name, value in headers:
            match name.lower():
                case b"authorization":
                    authorization = value.decode("latin-1")
                case b"x-on-behalf-of":
                    # No escapes are read: with them, a user could choose a name that spells another's.
                    owners.append(value.decode(errors="surrogateescape"))
                case b"x-view-as":
                    viewed.append(value.decode(errors="surrogateescape"))
        return cls(authorization, tuple(owners), tuple(viewed))

    def with_init_payload(self, payload: Mapping[str, object]) -> "AuthHeaders":
        """A socket's `connection_init` may replace the handshake's credential, but not the owner that it named."""
        given = (str(value) for key, value in payload.items() if key.lower() == "authorization" and value)
        owners = (value for key, value in payload.items() if key.lower() == ON_BEHALF_OF.lower())
        viewed = (value for key, value in payload.items() if key.lower() == VIEW_AS.lower())
        return AuthHeaders(next(given, self.authorization), (*self.on_behalf_of, *owners), (*self.view_as, *viewed))


def named_owner(header: str, values: tuple[object, ...]) -> str:
    """An empty value is refused, so that a relay which has lost its user's name does not run as an admin."""
    owner, *others = values
    if any(other != owner for other in others):
        raise BadInput(f"{header} was sent with different values. Send it once.")
    if not isinstance(owner, str) or not owner.strip() or UNSTORABLE.search(owner):
        raise BadInput(f"{header} must be an owner's name, as text in UTF-8.")
    check_label(owner, header)
    return owner
