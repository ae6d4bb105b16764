import type { SessionState } from "gql-server-client";

import { useIsAdmin, useIsStaff } from "@/shell/viewer";
import { Notice } from "@/ui/Notice";
import { Settling } from "@/ui/Settling";

import { InterruptCard } from "./InterruptCard";
import { QueuedMessage } from "./QueuedMessage";

/** What waits for an answer, one at a time so that all of it is in sight, and the messages that wait for their turn. */
export function Waiting({ interrupts, messages }: Pick<SessionState, "interrupts" | "messages">) {
  const isAdmin = useIsAdmin();
  const isStaff = useIsStaff();
  const [next, ...later] = interrupts.filter(({ forStaff }) => isAdmin || forStaff === isStaff);
  const withStaff = interrupts.filter(({ forStaff }) => !isAdmin && !isStaff && forStaff);
  const queued = messages.filter(({ state }) => state === "QUEUED");
  return (
    <Settling subject={[...interrupts, ...queued].map(({ id }) => id).join()}>
      <div className="waiting">
        {withStaff.map(({ id, run, toolCall }) => (
          <Notice key={id} tone="neutral" title="Waiting for staff">
            {run.name} needs their approval to{" "}
            {toolCall ? (
              <>
                run <code>{toolCall.name}</code>
              </>
            ) : (
              "go on"
            )}
            .
          </Notice>
        ))}
        {next && <InterruptCard key={next.id} interrupt={next} />}
        {later.length > 0 && (
          <p className="hint truncate">
            After this: {later.map(({ toolCall }) => toolCall?.name ?? "a question").join(", ")}
          </p>
        )}
        {queued.length > 0 && (
          <ul className="queue" aria-label="Queued messages">
            {queued.map((message) => (
              <QueuedMessage key={message.id} message={message} />
            ))}
          </ul>
        )}
      </div>
    </Settling>
  );
}
