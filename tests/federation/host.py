"""The host's subgraph of docs/federation.md. Its one team has the chats whose ids are in `chat_ids`."""

import strawberry
from strawberry.asgi import GraphQL


@strawberry.type
class Document:
    title: str


@strawberry.federation.type(keys=["id"])
class ChatSession:
    id: strawberry.ID

    @strawberry.field
    def owning_team(self, info: strawberry.Info) -> "Team | None":
        return Team() if self.id in info.context else None


@strawberry.type
class Team:
    name: str = "Support"
    documents: list[Document] = strawberry.field(default_factory=lambda: [Document(title="Handbook")])

    @strawberry.field
    def chats(self, info: strawberry.Info) -> list[ChatSession | None]:
        return [ChatSession(id=id) for id in info.context]


@strawberry.type
class Viewer:
    team: Team


@strawberry.type
class Query:
    @strawberry.field
    def viewer(self) -> Viewer:
        return Viewer(team=Team())


class Host(GraphQL):
    def __init__(self):
        super().__init__(strawberry.federation.Schema(Query))
        self.chat_ids = []

    async def get_context(self, request, response):
        return self.chat_ids
