import type { Session } from "gql-server-client";
import { useState } from "react";

import { Dialog } from "@/ui/Dialog";
import { Select } from "@/ui/fields";
import { Form } from "@/ui/Form";

import { exportSessions } from "./transfer";

const FORMATS = [
  { value: "gql-server", label: "gql-server JSONL", hint: "Everything, with branches and subagent runs." },
  { value: "openai", label: "OpenAI chat JSONL", hint: "The selected branch, one conversation a line." },
];
const ONE_SESSION_FORMATS = [
  ...FORMATS,
  { value: "openai-messages", label: "OpenAI messages JSONL", hint: "The selected branch, one message a line." },
];

export function ExportDialog({ session, onClose }: { session?: Session; onClose: () => void }) {
  const [format, setFormat] = useState("gql-server");
  const formats = session ? ONE_SESSION_FORMATS : FORMATS;
  const hint = formats.find(({ value }) => value === format)?.hint;
  return (
    <Dialog title={session ? "Export session" : "Export all sessions"} onClose={onClose}>
      <Form submitLabel="Download" onSubmit={() => exportSessions(format, session).then(onClose)} onCancel={onClose}>
        <Select label="Format" hint={hint} options={formats} value={format} onChange={setFormat} />
      </Form>
    </Dialog>
  );
}
