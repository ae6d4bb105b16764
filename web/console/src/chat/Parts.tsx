import type { Message, Part } from "gql-server-client";
import { Lightbulb, SquareTerminal, Wrench } from "lucide-react";
import { memo, use } from "react";

import { CodeBlock, JsonBlock } from "@/markdown/CodeBlock";
import { Markdown } from "@/markdown/Markdown";
import { decisionText, progressText } from "@/ui/format";
import { StatusBadge } from "@/ui/StatusBadge";

import { Citations } from "./Citations";
import { FileButton } from "./Files";
import { Fold } from "./Fold";
import { SubagentCard } from "./SubagentCard";
import { ReviewContext } from "./useReview";

type PartOf<Name> = Extract<Part, { __typename: Name }>;

export function Parts({ message }: { message: Message }) {
  const growing = message.state === "STREAMING" ? message.parts.at(-1) : undefined;
  const paused = message.run?.status === "INTERRUPTED" || message.run?.status === "QUEUED";
  return (
    <div className="parts">
      <Citations citations={message.citations}>
        {message.parts.map((part) => (
          <PartView key={part.id} part={part} growing={part === growing} paused={paused} />
        ))}
      </Citations>
    </div>
  );
}

interface PartProps {
  part: Part;
  growing: boolean;
  /** Its run is not at work, so a call without a result has yet to start. */
  paused: boolean;
}

const PartView = memo(function PartView({ part, growing, paused }: PartProps) {
  switch (part.__typename) {
    case "TextPart":
      return <Markdown text={part.text} />;
    case "ReasoningPart":
      return (
        <Fold icon={<Lightbulb />} title={growing ? "Thinking…" : "Reasoning"}>
          <div className="muted">
            <Markdown text={part.text} />
          </div>
        </Fold>
      );
    case "ToolCallPart":
      return part.subrun ? (
        <SubagentCard run={part.subrun} task={part.arguments} />
      ) : (
        <ToolCall call={part} paused={paused} />
      );
    case "CommandPart":
      return <Command command={part} />;
    case "FilePart":
      return <FileButton file={part.file} />;
    case "SubagentPart":
      return <SubagentCard run={part.run} />;
  }
});

function ToolCall({ call, paused }: { call: PartOf<"ToolCallPart">; paused: boolean }) {
  const status =
    paused && call.status === "RUNNING" ? (
      <span className="badge" data-tone="neutral">
        Waiting
      </span>
    ) : (
      <StatusBadge status={call.status} />
    );
  const progress = progressText(call);
  const approval = use(ReviewContext)?.approvals.findLast(({ toolCall }) => toolCall?.id === call.id);
  const aside = (
    <>
      {progress && <span className="hint truncate">{progress}</span>}
      {approval?.resolvedBy && <span className="hint truncate">{decisionText(approval)}</span>}
      {status}
    </>
  );
  return (
    <Fold icon={<Wrench />} title={<code>{call.name}</code>} aside={aside}>
      <JsonBlock label="Arguments" value={call.arguments} />
      <JsonBlock label="Result" value={call.result} />
    </Fold>
  );
}

function Command({ command: { command, output, exitCode, status } }: { command: PartOf<"CommandPart"> }) {
  const outcome =
    exitCode === null ? (
      <StatusBadge status={status} />
    ) : (
      <span className="badge" data-tone={exitCode === 0 ? "success" : "danger"}>
        Exit code {exitCode}
      </span>
    );
  const open = status === "RUNNING" || Boolean(exitCode);
  return (
    <Fold icon={<SquareTerminal />} title={<code title={command}>{command}</code>} aside={outcome} open={open}>
      {output ? <CodeBlock label="Output" text={output} /> : <p className="hint">No output.</p>}
    </Fold>
  );
}
