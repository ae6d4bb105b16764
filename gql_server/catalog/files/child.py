"""The process that `Converter` starts. It reads a file on stdin, and writes a line of JSON and then the result."""

import json
import math
import resource
import sys
from typing import Any

from gql_server.catalog.files.formats import extract_text
from gql_server.catalog.files.readers.reading import Refused


def main() -> None:
    task = json.loads(sys.argv[1])
    if sys.platform == "linux":  # macOS does not enforce this limit
        resource.setrlimit(resource.RLIMIT_AS, (task["memory_bytes"],) * 2)
    # The server keeps the time. This ends a child whose server has died.
    resource.setrlimit(resource.RLIMIT_CPU, (math.ceil(task["seconds"]) + 1,) * 2)
    # A core dump would hold the file.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        answer, body = _convert(task)
    except Refused as refusal:
        answer, body = {"error": str(refusal)}, b""
    except (MemoryError, ImportError):  # a library that can't be mapped into memory fails to import
        message = f"Reading the file needs more than uploads.extraction_memory_bytes ({task['memory_bytes']:,})."
        answer, body = {"error": message}, b""
    except Exception:  # parsers raise whatever a damaged file leads them into
        answer, body = {"error": f"The file is corrupt, or is not {task['media_type']}."}, b""
    sys.stdout.buffer.writelines([json.dumps(answer).encode(), b"\n", body])


def _convert(task: dict[str, Any]) -> tuple[dict[str, Any], bytes]:
    content = sys.stdin.buffer.read()
    if task["form"] == "image":
        from gql_server.catalog.files.readers.images import scale_image

        media_type, image = scale_image(content, task["image_pixels"])
        return {"media_type": media_type, "title": None, "warnings": []}, image
    reading = extract_text(content, task["media_type"])
    body = _storable(reading.text)
    if len(body) > task["text_bytes"]:
        message = f"The file's text is larger than limits.document_bytes ({task['text_bytes']:,}). Split the file."
        raise Refused(message)
    title, *warnings = (" ".join(_storable(line).decode().split()) for line in [reading.title, *reading.warnings])
    return {"media_type": "text/markdown", "title": title or None, "warnings": warnings}, body


def _storable(text: str) -> bytes:
    return text.replace("\x00", "").encode(errors="replace")


if __name__ == "__main__":
    main()
