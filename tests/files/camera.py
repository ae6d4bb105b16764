"""An MCP server whose tool gives an image."""

import io

import PIL.Image
from mcp.server import MCPServer
from mcp.server.mcpserver import Image

server = MCPServer("camera", log_level="CRITICAL")


@server.tool()
def snap() -> Image:
    PIL.Image.new("RGB", (8, 8), "red").save(png := io.BytesIO(), "PNG")
    return Image(data=png.getvalue(), format="png")


server.run()
