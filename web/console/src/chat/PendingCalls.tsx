import { type Message, pendingCallsOf } from "gql-server-client";
import { X } from "lucide-react";

import { IconButton } from "@/ui/Button";
import { progressText } from "@/ui/format";
import { StatusBadge } from "@/ui/StatusBadge";

import { useChat } from "./useChat";

/** The calls that go on after their turn. Those in `except` wait for an approval, which is shown by itself. */
export function PendingCalls({ messages, except }: { messages: Message[]; except: (string | undefined)[] }) {
  const { store, role } = useChat();
  const calls = pendingCallsOf({ messages }).filter(({ id }) => !except.includes(id));
  if (calls.length === 0) return null;
  return (
    <ul className="queue pending-calls" aria-label="Pending calls">
      {calls.map((call) => (
        <li key={call.id}>
          <StatusBadge status="PENDING" />
          <span className="truncate">
            <code>{call.name}</code> <span className="hint">{progressText(call)}</span>
          </span>
          {call.progress !== null && <progress aria-label={`Progress of ${call.name}`} value={call.progress} />}
          {role !== "STAFF" && (
            <IconButton icon={X} label="Cancel pending calls" onClick={() => store.cancel(call.runId)} />
          )}
        </li>
      ))}
    </ul>
  );
}
