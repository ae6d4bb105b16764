import { skipToken, useQuery } from "@apollo/client/react";

import { DocumentStateDocument, type DocumentStateFragment } from "@/api/generated";
import { POLLING } from "@/api/live";
import { StatusBadge } from "@/ui/StatusBadge";

/** Asks until the indexing has ended. The answers reach the document's row through the cache. */
export function IndexingState({ document: { id, status } }: { document: DocumentStateFragment }) {
  useQuery(DocumentStateDocument, status === "INDEXING" ? { variables: { id }, ...POLLING } : skipToken);
  return <StatusBadge status={status} />;
}
