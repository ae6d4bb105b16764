"""A bucket behind S3's protocol."""

import asyncio

from aiohttp import web


class Store:
    """S3's requests for single objects. Like Google's store, it has no bulk delete, and says 404 to a second delete."""

    def __init__(self):
        self.objects, self.reads = {}, 0
        self.silent_about = set()
        self.seconds_per_byte = 0

    async def handle(self, request):
        key = request.path.rpartition("/")[2]
        self.reads += request.method == "GET"
        if key in self.silent_about:
            await asyncio.Event().wait()
        if not request.path.startswith("/files"):
            return web.Response(status=404, text="<Error><Code>NoSuchBucket</Code></Error>")
        if request.method == "PUT":
            self.objects[key] = await request.read()
            return web.Response(headers={"ETag": '"1"'})
        if "uploads" in request.query or "uploadId" in request.query:
            return web.Response(text='<Result><UploadId>1</UploadId><ETag>"1"</ETag></Result>')
        if request.method == "POST":
            return web.Response(status=400, text="<Error><Code>NotImplemented</Code></Error>")
        if key not in self.objects:
            return web.Response(status=404, text="<Error><Code>NoSuchKey</Code></Error>")
        if request.method == "DELETE":
            del self.objects[key]
            return web.Response(status=204)
        response = web.StreamResponse(headers={"Content-Length": str(len(self.objects[key])), "ETag": '"1"'})
        await response.prepare(request)
        for byte in self.objects[key]:
            await asyncio.sleep(self.seconds_per_byte)
            await response.write(bytes([byte]))
        return response


def environment_for(url):
    return {
        "AWS_ENDPOINT": url,
        "AWS_ALLOW_HTTP": "true",
        "AWS_ACCESS_KEY_ID": "tester",
        "AWS_SECRET_ACCESS_KEY": "known to this test",
    }
