import { useQuery } from "@apollo/client/react";
import { useState } from "react";
import { Link } from "wouter";

import { type Rating, RatedRepliesDocument } from "@/api/generated";
import { excerpt, messageHref, titleOf } from "@/sessions/labels";
import { Pager } from "@/ui/Pager";
import { Pending } from "@/ui/states";
import { Time } from "@/ui/Time";

export function Ratings() {
  const [rating, setRating] = useState<Rating>("DOWN");
  const [cursors, setCursors] = useState<string[]>([]);
  const { data, previousData, error } = useQuery(RatedRepliesDocument, {
    variables: { rating, before: cursors.at(-1) },
    fetchPolicy: "no-cache",
  });
  const page = error ? undefined : (data ?? previousData)?.messages;
  function pick(picked: string) {
    setRating(picked === "UP" ? "UP" : "DOWN");
    setCursors([]);
  }
  return (
    <>
      <div className="section-head">
        <h2>Rated replies</h2>
        <select aria-label="Rating" value={rating} onChange={(event) => pick(event.target.value)}>
          <option value="DOWN">Thumbs down</option>
          <option value="UP">Thumbs up</option>
        </select>
      </div>
      {!page && <Pending error={error} />}
      {page?.nodes.length === 0 && <p className="hint">No reply has this rating.</p>}
      <ul className="rows" aria-label="Rated replies">
        {page?.nodes.toReversed().map(({ id, content, createdAt, feedback, session }) => (
          <li key={id} className="record">
            <div className="record-text">
              <Link href={messageHref(session.id, id)} className="truncate">
                {excerpt(content) || "A reply without text"}
              </Link>
              {feedback?.comment && <p className="plain-text">“{feedback.comment}”</p>}
              <p className="hint truncate">{[session.owner, titleOf(session)].filter(Boolean).join(" · ")}</p>
            </div>
            <Time value={createdAt} />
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
