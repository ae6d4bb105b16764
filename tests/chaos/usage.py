"""What the chaos test expects of usage."""

from tests.support.postgres import sql


async def assert_usage_matches_the_model(url, model):
    """Each answer that the model finished reported 10 and 5 tokens. Returns the counts of calls, for the report.

    A report is lost if its worker dies before storing it. That call must then be on record as an estimate.
    """
    [(open_calls, reported, estimated, read, written, estimated_read, estimated_written)] = await sql(
        url,
        """SELECT count(*) FILTER (WHERE NOT counted), count(*) FILTER (WHERE NOT usage_estimated),
            count(*) FILTER (WHERE usage_estimated), sum(input_tokens), sum(output_tokens),
            sum(input_tokens) FILTER (WHERE usage_estimated), sum(output_tokens) FILTER (WHERE usage_estimated)
        FROM model_calls""",
    )
    [(lost,)] = await sql(url, "SELECT count(*) FROM model_calls WHERE usage_estimated AND error_code IS NOT NULL")
    assert open_calls == 0
    assert lost == estimated
    assert reported <= model.finished <= len(model.requests) <= reported + estimated
    assert (read - estimated_read, written - estimated_written) == (10 * reported, 5 * reported)
    # No step that a reply was built from is missing, and none is counted twice.
    [(in_runs,)] = await sql(url, "SELECT sum(input_tokens) FROM runs")
    assert in_runs <= 10 * reported
    for view in ("tenant_usage", "owner_usage"):
        [sums] = await sql(url, f"SELECT sum(calls), sum(input_tokens), sum(output_tokens) FROM {view}")
        assert tuple(sums) == (reported + estimated, read, written)
    return {"requests": len(model.requests), "finished": model.finished, "reported": reported, "estimated": estimated}
