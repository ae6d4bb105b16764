import { useState } from "react";
import { Link } from "wouter";

import { RatedRepliesDocument, type Rating } from "@/api/generated";
import { useLive } from "@/api/live";
import { stepHref } from "@/experiments/steps";
import { excerpt, messageHref, titleOf } from "@/sessions/labels";
import { Pager } from "@/ui/Pager";
import { Pending } from "@/ui/states";
import { Time } from "@/ui/Time";

function Comment({ text }: { text: string | null | undefined }) {
  return text && <p className="plain-text">“{text}”</p>;
}

/** One agent's rated replies, or the whole tenant's. */
export function Ratings({ agentId }: { agentId?: string }) {
  const [choice, setChoice] = useState("DOWN");
  const rating: Rating = choice.endsWith("UP") ? "UP" : "DOWN";
  const byStaff = choice.startsWith("STAFF");
  const [cursors, setCursors] = useState<string[]>([]);
  const variables = { agentId, ...(byStaff ? { staffRating: rating } : { rating }), before: cursors.at(-1) };
  const { data, error } = useLive(RatedRepliesDocument, variables);
  const page = data?.messages;
  function pick(picked: string) {
    setChoice(picked);
    setCursors([]);
  }
  return (
    <>
      <div className="section-head">
        <h2>Rated replies</h2>
        <select aria-label="Rating" value={choice} onChange={(event) => pick(event.target.value)}>
          <option value="DOWN">Thumbs down</option>
          <option value="UP">Thumbs up</option>
          <option value="STAFF_DOWN">Thumbs down from staff</option>
          <option value="STAFF_UP">Thumbs up from staff</option>
        </select>
      </div>
      {!page && <Pending error={error} />}
      {page?.nodes.length === 0 && <p className="hint">No reply has this rating.</p>}
      <ul className="rows" aria-label="Rated replies">
        {page?.nodes.toReversed().map(({ id, content, createdAt, feedback, staffFeedback, session, agent }) => (
          <li key={id} className="record">
            <div className="record-text">
              <Link href={messageHref(session.id, id)} className="truncate">
                {excerpt(content) || "A reply without text"}
              </Link>
              <Comment text={(byStaff ? staffFeedback : feedback)?.comment} />
              <p className="hint truncate">{[session.owner, titleOf(session)].filter(Boolean).join(" · ")}</p>
            </div>
            <Time value={createdAt} />
            {agent && !agent.deleted && (
              <Link href={stepHref(agent.id, "cases", id)} className="button">
                Make a case
              </Link>
            )}
          </li>
        ))}
      </ul>
      <Pager
        cursors={cursors}
        older={page?.pageInfo.hasPreviousPage && page.pageInfo.startCursor}
        onChange={setCursors}
      />
    </>
  );
}
