import type { Message } from "gql-server-client";
import { type ReactNode, useCallback } from "react";

import { ExternalLink, webAddressOnly } from "@/markdown/Markdown";
import { MarkerView } from "@/markdown/markers";
import { Dialog } from "@/ui/Dialog";
import { openDialog } from "@/ui/Dialogs";

type Citation = Message["citations"][number];

const openPassage = (citation: Citation) => openDialog((close) => <Passage citation={citation} onClose={close} />);

/** Lets the markers in a reply open their passages, and lists those below it. A made-up marker stays text. */
export function Citations({ citations, children }: { citations: Citation[]; children: ReactNode }) {
  const view = useCallback(
    (marker: string) => {
      const citation = citations.find((each) => each.marker === Number(marker));
      if (!citation) return marker;
      return (
        <button
          type="button"
          className="marker"
          aria-label={`Source ${marker}`}
          title={citation.title}
          onClick={() => openPassage(citation)}
        >
          {marker}
        </button>
      );
    },
    [citations],
  );
  return (
    <>
      <MarkerView value={view}>{children}</MarkerView>
      {citations.length > 0 && (
        <div className="tags" role="group" aria-label="Sources">
          {citations.map((citation) => (
            <button key={citation.marker} type="button" className="tag truncate" onClick={() => openPassage(citation)}>
              [{citation.marker}] {citation.title}
            </button>
          ))}
        </div>
      )}
    </>
  );
}

function Passage({ citation: { title, source, page, text }, onClose }: { citation: Citation; onClose: () => void }) {
  return (
    <Dialog title={page === null ? title : `${title}, page ${page}`} onClose={onClose}>
      <div className="fields">
        <blockquote className="task plain-text">{text}</blockquote>
        {source && (
          <p className="hint">
            From <ExternalLink href={webAddressOnly(source)}>{source}</ExternalLink>
          </p>
        )}
      </div>
    </Dialog>
  );
}
