import re
import tomllib
from pathlib import Path

from gql_server.base.config import Config

PAGE = (Path(__file__).parents[2] / "docs/usage.md").read_text()


async def test_the_examples_run(server):
    calls, usage, budgets = [await server.data(query) for query in re.findall(r"```graphql\n(.*?)```", PAGE, re.DOTALL)]
    assert (calls, usage) == ({"messages": {"nodes": []}}, {"usage": []})
    assert budgets["tenant"] == {"budget": {"costUsed": 0}}
    [prices] = re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)
    assert Config.model_validate(tomllib.loads(prices)).prices["openai:gpt-4o"].output == 8
