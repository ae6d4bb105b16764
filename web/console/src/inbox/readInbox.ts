import { AskedForStaffDocument, type NextPageFragment, TakenOverDocument, WaitingDocument } from "@/api/generated";
import { readFresh } from "@/api/live";

interface Page<Node> {
  nodes: Node[];
  totalCount: number;
  pageInfo: NextPageFragment;
}

/** A list's first pages as one. Rows come and go, so each read starts from the top. */
async function firstPages<Node>(count: number, readPage: (after: string | null) => Promise<Page<Node>>) {
  let page = await readPage(null);
  const nodes = [...page.nodes];
  for (let read = 1; read < count && page.pageInfo.hasNextPage; read++) {
    page = await readPage(page.pageInfo.endCursor);
    nodes.push(...page.nodes);
  }
  return { ...page, nodes };
}

export type PageCounts = Record<"waiting" | "asked" | "takenOver", number>;
export type InboxLists = Awaited<ReturnType<typeof readInbox>>;

export async function readInbox(forStaff: true | undefined, pages: PageCounts) {
  const [waiting, asked, takenOver] = await Promise.all([
    firstPages(pages.waiting, async (after) => (await readFresh(WaitingDocument, { forStaff, after })).interrupts),
    firstPages(pages.asked, async (after) => (await readFresh(AskedForStaffDocument, { after })).sessions),
    firstPages(pages.takenOver, async (after) => (await readFresh(TakenOverDocument, { after })).sessions),
  ]);
  return { waiting, asked, takenOver };
}
