interface Paged {
  nodes: unknown[];
  pageInfo: { hasNextPage: boolean; endCursor: string | null };
}

/** A list's first pages as one. Rows come and go, so each read starts from the top. */
export async function firstPages<Page extends Paged>(
  count: number,
  readPage: (after: string | null) => Promise<Page>,
): Promise<Page> {
  let page = await readPage(null);
  const nodes = [...page.nodes];
  for (let read = 1; read < count && page.pageInfo.hasNextPage; read++) {
    page = await readPage(page.pageInfo.endCursor);
    nodes.push(...page.nodes);
  }
  return { ...page, nodes };
}
