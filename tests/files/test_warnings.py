"""What could not be read of a file reaches the admin, the person who runs `apply`, and the model."""

from tests.support.files import pdf, picture, upload_file

PUT = "mutation($input: PutDocumentInput!) { putDocument(input: $input) { document { id title warnings } } }"
SCANNED = "No text could be read from page 2, which may be scanned. Run the file through OCR first."


def partly_scanned():
    return pdf("The terms follow.", picture((400, 300)), title="untitled")


async def test_a_document_has_the_warnings_of_its_file_until_it_is_replaced(server):
    made = await server.data('mutation { createKnowledgeBase(input: {name: "Help"}) { knowledgeBase { id } } }')
    place = {"knowledgeBaseId": made["createKnowledgeBase"]["knowledgeBase"]["id"], "source": "terms"}
    file_id = await upload_file(server, "Terms.pdf", partly_scanned())
    for _ in range(2):  # the second time, the file is not read again
        document = (await server.data(PUT, input=place | {"fileId": file_id}))["putDocument"]["document"]
        assert (document["title"], document["warnings"]) == ("Terms", [SCANNED])
    assert (await server.data(PUT, input=place | {"text": "All of it."}))["putDocument"]["document"]["warnings"] == []


async def test_the_model_is_told_what_an_attachment_lacks_and_reads_any_text(chat, server, model):
    ids = [
        await upload_file(server, "terms.pdf", partly_scanned()),
        await upload_file(server, "app.log", "ERROR in café".encode(), "application/octet-stream"),
    ]
    await chat.ask("Read these.", fileIds=ids)
    said = model.requests[0].turns[0][1]
    assert f'name="terms.pdf" warnings="{SCANNED}">\nThe terms follow.' in said
    assert 'name="app.log">\nERROR in café' in said


async def test_apply_prints_warnings_and_stores_them(server, cli, database_url, tmp_path):
    (folder := tmp_path / "help").mkdir()
    (folder / "terms.pdf").write_bytes(partly_scanned())
    (folder / "notes.rst").write_text("We open at nine.")
    (folder / "site.css").write_text("p { color: red }")
    (folder / "logo.png").write_bytes(picture())
    (tmp_path / "agents.toml").write_text('[knowledge_bases.Help]\nfolder = "help"\n')
    result = await cli("apply", str(tmp_path / "agents.toml"), "--database-url", database_url)
    assert result.returncode == 0, result.stderr
    assert f"terms.pdf: {SCANNED}" in result.stderr and "logo.png is left out. The file is an image." in result.stderr
    listed = await server.data("{ knowledgeBases { nodes { documents { nodes { source warnings } } } } }")
    documents = listed["knowledgeBases"]["nodes"][0]["documents"]["nodes"]
    assert {each["source"]: each["warnings"] for each in documents} == {"notes.rst": [], "terms.pdf": [SCANNED]}
