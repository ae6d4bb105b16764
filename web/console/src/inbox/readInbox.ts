import { AskedForStaffDocument, TakenOverDocument, WaitingDocument } from "@/api/generated";
import { readFresh } from "@/api/live";
import { firstPages } from "@/api/paging";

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
