import { NeedStaffDocument, TakenOverDocument, WaitingDocument } from "@/api/generated";
import { readFresh } from "@/api/live";
import { firstPages } from "@/api/paging";

export type PageCounts = Record<"people" | "approvals" | "takenOver", number>;
export type InboxLists = Awaited<ReturnType<typeof readInbox>>;

interface InboxFilter {
  /** Empty for sessions that nobody has claimed. */
  assignee: string | undefined;
  /** Undefined adds what waits for the customers' own answers. */
  forStaff: true | undefined;
}

export async function readInbox({ assignee, forStaff }: InboxFilter, pages: PageCounts) {
  const [people, approvals, takenOver] = await Promise.all([
    firstPages(pages.people, async (after) => (await readFresh(NeedStaffDocument, { assignee, after })).sessions),
    firstPages(
      pages.approvals,
      async (after) => (await readFresh(WaitingDocument, { forStaff, assignee, after })).interrupts,
    ),
    firstPages(pages.takenOver, async (after) => (await readFresh(TakenOverDocument, { assignee, after })).sessions),
  ]);
  return { people, approvals, takenOver };
}
