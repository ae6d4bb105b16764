import { isUnfinished, type Message, type Run } from "gql-server-client";
import { useEffect, useState } from "react";

import { JsonBlock } from "@/markdown/CodeBlock";
import { Avatar } from "@/ui/Avatar";
import { Notice } from "@/ui/Notice";
import { StatusBadge } from "@/ui/StatusBadge";
import { showError } from "@/ui/toast";

import { Fold } from "./Fold";
import { Parts } from "./Parts";
import { textOf } from "./text";
import { useChat } from "./useChat";

export function SubagentCard({ run, task }: { run: Run; task?: unknown }) {
  // One that was seen working stays open, so that its text isn't taken from under the reader.
  const [open] = useState(isUnfinished(run));
  const name = run.agent?.name ?? run.name;
  return (
    <div role="group" aria-label={`Subagent ${name}`}>
      <Fold
        icon={<Avatar name={name} avatar={run.agent?.avatar} />}
        title={
          <>
            <strong>{name}</strong> subagent
          </>
        }
        aside={<StatusBadge status={run.status} />}
        open={open}
      >
        <SubagentMessages runId={run.id} task={task} />
        {run.error && <Notice tone="danger">{run.error.message}</Notice>}
      </Fold>
    </div>
  );
}

function SubagentMessages({ runId, task }: { runId: string; task: unknown }) {
  const { store, subagentMessages } = useChat();
  useEffect(() => {
    store.loadSubagent(runId).catch(showError);
  }, [store, runId]);
  const messages = subagentMessages[runId] ?? [];
  if (messages.length === 0) return <JsonBlock label="Task" value={task} />;
  return messages.map((message) => <SubagentMessage key={message.id} message={message} />);
}

function SubagentMessage({ message }: { message: Message }) {
  return message.role === "ASSISTANT" ? <Parts message={message} /> : <p className="task">{textOf(message)}</p>;
}
