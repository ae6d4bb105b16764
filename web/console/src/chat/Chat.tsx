import { useSession } from "gql-server-client/react";
import { lazy, Suspense, useState } from "react";
import { useLocation } from "wouter";

import { chatClient } from "@/api/chatClient";
import { StaffBar } from "@/inbox/StaffBar";
import { useStaffReply } from "@/inbox/useStaffReply";
import { SessionHeader } from "@/sessions/SessionHeader";
import { useRole, useSubject } from "@/shell/viewer";
import { count } from "@/ui/format";
import { Notice } from "@/ui/Notice";
import { NotFound, Pending } from "@/ui/states";

import { Composer } from "./Composer";
import { useAddress } from "./useAddress";
import { useBranch } from "./useBranch";
import { ChatContext, useChatScope } from "./useChat";
import { ReviewContext, useReview } from "./useReview";
import { useSummary } from "./useSummary";

// These two bring the Markdown parser. The composer does not wait for them, so no key press is lost meanwhile.
const Transcript = lazy(async () => ({ default: (await import("./Transcript")).Transcript }));
const Waiting = lazy(async () => ({ default: (await import("./Waiting")).Waiting }));
const MessageElsewhere = lazy(async () => ({ default: (await import("./MessageElsewhere")).MessageElsewhere }));
const CustomerView = lazy(async () => ({ default: (await import("@/inbox/CustomerView")).CustomerView }));

interface ChatProps {
  id: string;
  /** The message to open at, in place of the end. */
  messageId?: string;
  /** Leaves out the header, for a page that has its own. */
  isEmbedded?: boolean;
}

export function Chat({ id, messageId, isEmbedded = false }: ChatProps) {
  const [, navigate] = useLocation();
  const role = useRole();
  const store = chatClient.session(id);
  const chat = useSession(chatClient, id);
  const { found, lookAgain } = useAddress(store, messageId);
  const isElsewhere = found !== undefined && !found.inTranscript;
  const branch = useBranch(store, isElsewhere && !found.error ? messageId : undefined, lookAgain);
  const isOnBranch = branch.messages.length > 0;
  const scope = useChatScope(store, chat, {
    role,
    subject: useSubject(),
    showing: isOnBranch ? "branch" : "transcript",
  });
  const summary = useSummary(chat);
  const review = useReview(role === "USER" ? undefined : id);
  const staffReply = useStaffReply(chat, scope);
  const [isPreviewing, setIsPreviewing] = useState(false);
  const { session, activeRun } = chat;
  if (chat.status === "gone") return <NotFound noun="session" back="/" />;
  if (chat.status !== "ready" || !session) return <Pending error={chat.error} />;

  const toLatest = () => navigate(`/sessions/${id}`, { replace: true });
  async function send(ifBusy?: "STEER") {
    if (messageId) toLatest();
    return staffReply.isOn ? staffReply.send() : chat.sendDraft({ ifBusy });
  }
  const isOnItsWay = messageId ? !found || branch.isLoading : Boolean(chat.newerCursor);
  const shown = isOnBranch ? { messages: branch.messages, olderCursor: undefined, newerCursor: undefined } : chat;
  const transcript = (
    <Suspense fallback={<Pending />}>
      <Transcript
        key={messageId}
        chat={shown}
        summary={isOnBranch ? undefined : summary}
        markedId={messageId}
        onLatest={toLatest}
      />
    </Suspense>
  );
  const preview = (
    <Suspense fallback={<Pending />}>
      <CustomerView id={id} owner={session.owner} />
    </Suspense>
  );
  return (
    <ChatContext value={scope}>
      <ReviewContext value={review}>
        {!isEmbedded && <SessionHeader session={session} offersTakeover={!staffReply.isOn} />}
        {isPreviewing ? preview : isOnItsWay ? <Pending /> : transcript}
        <div className="dock">
          {!isPreviewing && (
            <>
              <Suspense>
                {isElsewhere && <MessageElsewhere {...found} branch={branch.messages} onSelected={lookAgain} />}
              </Suspense>
              <Suspense>
                <Waiting interrupts={chat.interrupts} messages={chat.messages} />
              </Suspense>
            </>
          )}
          {staffReply.sendingCount > 0 && (
            <Notice tone="neutral">Sending {count(staffReply.sendingCount, "answer")}…</Notice>
          )}
          {staffReply.isOn && (
            <StaffBar {...{ session, isPreviewing }} onPreview={setIsPreviewing} onWriteAsUser={staffReply.turnOff} />
          )}
          {!isPreviewing && (
            <Composer
              chat={chat}
              placeholder={staffReply.isOn ? "Answer as staff…" : activeRun ? "Queue a follow-up…" : "Write a message…"}
              onSend={() => send()}
              onSteer={activeRun?.status === "RUNNING" && !staffReply.isOn ? () => send("STEER") : undefined}
            >
              {role === "USER" ? undefined : <span className="hint truncate">{staffReply.signature}</span>}
            </Composer>
          )}
        </div>
      </ReviewContext>
    </ChatContext>
  );
}
