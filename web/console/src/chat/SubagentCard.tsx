import { useEffect, useState } from "react";

import type { ChatRunFragment } from "@/api/generated";
import { JsonBlock } from "@/markdown/CodeBlock";
import { isUnfinished } from "@/runs/lifecycle";
import { Avatar } from "@/ui/Avatar";
import { Notice } from "@/ui/Notice";
import { StatusBadge } from "@/ui/StatusBadge";
import { showError } from "@/ui/toast";

import { Fold } from "./Fold";
import { Parts } from "./Parts";
import { useChat } from "./useChat";
import { textOf, useMessage } from "./useMessage";

export function SubagentCard({ run, task }: { run: ChatRunFragment; task?: unknown }) {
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
  const { messageIdsBySubrun, actions } = useChat();
  useEffect(() => {
    actions.loadSubrun(runId).catch(showError);
  }, [actions, runId]);
  const ids = messageIdsBySubrun[runId] ?? [];
  if (ids.length === 0) return <JsonBlock label="Task" value={task} />;
  return ids.map((id) => <SubagentMessage key={id} id={id} />);
}

function SubagentMessage({ id }: { id: string }) {
  const message = useMessage(id);
  if (!message) return null;
  return message.role === "ASSISTANT" ? <Parts message={message} /> : <p className="task">{textOf(message)}</p>;
}
