"""Searches a whole database."""


async def places_with(db, *texts):
    """Every `table.column` in the database that holds one of the texts, as text, inside JSON or as bytes."""
    columns = await db.fetch(
        """SELECT table_name, column_name FROM information_schema.columns
        JOIN information_schema.tables USING (table_schema, table_name)
        WHERE table_schema = current_schema() AND table_type = 'BASE TABLE'"""
    )
    searches = (
        f"""SELECT '{table}.{column}' FROM "{table}" WHERE "{column}"::text ~* $1""" for table, column in columns
    )
    pattern = "|".join(f"{text}|{text.encode().hex()}" for text in texts)
    return {place for (place,) in await db.fetch(" UNION ".join(searches), pattern)}
