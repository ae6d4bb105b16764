import { useQuery } from "@apollo/client/react";

import { ModelCallRequestDocument, type ModelCallRowFragment } from "@/api/generated";
import { JsonBlock } from "@/markdown/CodeBlock";
import { Dialog } from "@/ui/Dialog";
import { Facts } from "@/ui/Facts";
import { duration, tokens } from "@/ui/format";
import { Notice } from "@/ui/Notice";
import { Pending } from "@/ui/states";
import { dollars } from "@/usage/measures";

export function ModelCallDialog({ call, onClose }: { call: ModelCallRowFragment; onClose: () => void }) {
  const { data, error } = useQuery(ModelCallRequestDocument, { variables: { id: call.id }, fetchPolicy: "no-cache" });
  const request = data?.node?.__typename === "ModelCall" ? data.node.request : null;
  const after = (time: string | null) => time && duration(Date.parse(time) - Date.parse(call.startedAt));
  const facts = {
    "First output": after(call.firstOutputAt),
    Took: after(call.finishedAt),
    [call.usageEstimated ? "Tokens, estimated" : "Tokens"]: tokens(call.usage),
    Cost: call.usage.cost === null ? "No known price" : dollars(call.usage.cost),
  };
  return (
    <Dialog title={`A call to ${call.model}`} onClose={onClose}>
      <div className="fields wide-dialog">
        <Facts facts={facts} />
        {call.error && (
          <Notice tone="danger" title={call.error.code}>
            {call.error.message}
          </Notice>
        )}
        {!data && <Pending error={error} />}
        {data &&
          (request ? <Prompt request={request} /> : <p className="hint">The prompt has been purged or erased.</p>)}
      </div>
    </Dialog>
  );
}

function Prompt({ request }: { request: unknown }) {
  const { instructions, messages, changedSince, ...rest } = request as Record<string, unknown>;
  return (
    <>
      {changedSince === true && (
        <Notice tone="warning">Messages have changed since this call. They are shown as they are now.</Notice>
      )}
      <JsonBlock label="Instructions" value={instructions} />
      <JsonBlock label="Messages" value={messages} />
      <JsonBlock label="Tools and settings" value={rest} />
    </>
  );
}
