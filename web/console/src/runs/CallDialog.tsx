import { MessageCallsDocument } from "@/api/generated";
import { useLive } from "@/api/live";
import { CodeBlock, JsonBlock } from "@/markdown/CodeBlock";
import { Dialog } from "@/ui/Dialog";
import { Pending } from "@/ui/states";

/** What a tool call or a command was given, and what it gave back. */
export function CallDialog({ messageId, id, onClose }: { messageId: string; id: string; onClose: () => void }) {
  const { data, error } = useLive(MessageCallsDocument, { id: messageId });
  const part = data?.message?.parts.find((each) => each.id === id);
  const call = part?.__typename === "ToolCallPart" ? part : undefined;
  return (
    <Dialog title={call ? `A call to ${call.name}` : "A call"} onClose={onClose}>
      <div className="fields wide-dialog">
        {!data && <Pending error={error} />}
        {data && !part && <p className="hint">Its message has been changed or deleted.</p>}
        {call && <JsonBlock label="Arguments" value={call.arguments} />}
        {call && <JsonBlock label="Result" value={call.result} />}
        {part?.__typename === "CommandPart" && (
          <>
            <CodeBlock label="Command" text={part.command} />
            <CodeBlock
              label={part.exitCode === null ? "Output" : `Output, with exit code ${part.exitCode}`}
              text={part.output}
            />
          </>
        )}
      </div>
    </Dialog>
  );
}
