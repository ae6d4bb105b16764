import type { Interrupt, SessionState } from "gql-server-client";
import { useEffect, useRef, useState } from "react";

import { Button } from "@/ui/Button";
import { Notice } from "@/ui/Notice";
import { Settling } from "@/ui/Settling";

import { InterruptCard } from "./InterruptCard";
import { PendingCalls } from "./PendingCalls";
import { Queue } from "./Queue";
import { useChat } from "./useChat";

/** What waits for an answer, one at a time so that all of it is in sight, then pending calls and queued messages. */
export function Waiting({ interrupts, messages }: Pick<SessionState, "interrupts" | "messages">) {
  const { role, isUser, customer, approves } = useChat();
  /** The customer's own requests that an admin has chosen to answer for them. */
  const [takenOn, setTakenOn] = useState<string[]>([]);
  const isMine = ({ id, forStaff }: Interrupt) => (forStaff ? approves : isUser || takenOn.includes(id));
  const [next, ...later] = interrupts.filter(isMine);
  const queued = messages.filter(({ state }) => state === "QUEUED");
  const focus = useFocusOnNext(next?.id);
  const user = customer || "the user";

  const takeOn = ({ id, kind, forStaff }: Interrupt) =>
    role === "ADMIN" &&
    !forStaff &&
    kind !== "AUTHORIZATION" && <Button onClick={() => setTakenOn([...takenOn, id])}>Answer for {user}</Button>;
  return (
    <Settling subject={[...interrupts, ...queued].map(({ id }) => id).join()}>
      <div className="waiting" {...focus}>
        {interrupts
          .filter((interrupt) => !isMine(interrupt))
          .map((interrupt) => (
            <Notice
              key={interrupt.id}
              tone="neutral"
              title={`Waiting for ${interrupt.forStaff ? "staff" : user}`}
              actions={takeOn(interrupt)}
            >
              <Need {...interrupt} />
            </Notice>
          ))}
        {next && <InterruptCard key={next.id} interrupt={next} />}
        {later.length > 0 && (
          <p className="hint truncate">
            After this: {later.map(({ toolCall }) => toolCall?.name ?? "a question").join(", ")}
          </p>
        )}
        <PendingCalls messages={messages} except={interrupts.map(({ toolCall }) => toolCall?.id)} />
        <Queue messages={messages} />
      </div>
    </Settling>
  );
}

function Need({ kind, run, toolCall }: Interrupt) {
  if (kind === "AUTHORIZATION") return `${run.name} needs them to sign in.`;
  if (kind === "QUESTION") return `${run.name} has asked them a question.`;
  if (kind === "CLIENT_TOOL") return `${run.name} needs a result from their app.`;
  if (!toolCall) return `${run.name} needs their approval to go on.`;
  return (
    <>
      {run.name} needs their approval to run <code>{toolCall.name}</code>.
    </>
  );
}

/** When what had the focus goes, the next card gets it, or else the composer. A second Enter then decides nothing. */
function useFocusOnNext(cardId: string | undefined) {
  const ref = useRef<HTMLDivElement>(null);
  const focused = useRef<Element>(undefined);
  useEffect(() => {
    if (focused.current?.isConnected !== false || document.activeElement !== document.body) return;
    const dock = ref.current?.parentElement;
    const typing = matchMedia("(pointer: fine)").matches ? ", .composer textarea" : "";
    focused.current = undefined;
    dock?.querySelector<HTMLElement>(`.interrupt${typing}`)?.focus();
  }, [cardId]);
  return { ref, onFocus: ({ target }: { target: Element }) => void (focused.current = target) };
}
