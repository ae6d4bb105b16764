import { useMutation } from "@apollo/client/react";
import { KeyRound, Plus } from "lucide-react";
import { useState } from "react";

import { isIdTaken } from "@/api/errors";
import { ApiKeysDocument, type CallerRole, CreateApiKeyDocument, RevokeApiKeyDocument } from "@/api/generated";
import { useLive } from "@/api/live";
import { Button, CopyButton } from "@/ui/Button";
import { ConfirmButton } from "@/ui/ConfirmButton";
import { Dialog } from "@/ui/Dialog";
import { openDialog } from "@/ui/Dialogs";
import { Select, TextField } from "@/ui/fields";
import { Form } from "@/ui/Form";
import { Notice } from "@/ui/Notice";
import { EmptyState, Pending } from "@/ui/states";
import { Time } from "@/ui/Time";
import { useEditor } from "@/ui/useEditor";

import { SetupPage } from "./SetupPage";

const ROLES = [
  { value: "USER", label: "User: only their own sessions" },
  { value: "STAFF", label: "Staff: read and answer all sessions" },
  { value: "ADMIN", label: "Admin: everything" },
];
const ROLE_NAMES = { ADMIN: "Admin", STAFF: "Staff", USER: "User" };

export function KeysPage() {
  const { data, error } = useLive(ApiKeysDocument, {});
  const [revoke] = useMutation(RevokeApiKeyDocument);
  const [secret, setSecret] = useState<string>();
  const create = (
    <Button
      variant="primary"
      icon={Plus}
      onClick={() => openDialog((close) => <KeyDialog onCreated={setSecret} onClose={close} />)}
    >
      New key
    </Button>
  );
  return (
    <SetupPage actions={create}>
      {secret && (
        <Notice
          tone="warning"
          title="Copy the key now. It is not shown again."
          actions={<CopyButton label="Copy the key" text={secret} />}
        >
          <code>{secret}</code>
        </Notice>
      )}
      {!data && <Pending error={error} />}
      {data?.apiKeys.length === 0 && (
        <EmptyState icon={KeyRound} title="No API keys yet">
          Your backend needs an admin’s key. End users can have keys too, or sign in with your JWTs.
        </EmptyState>
      )}
      <ul className="rows" aria-label="API keys">
        {data?.apiKeys.toReversed().map(({ id, name, role, subject, prefix, createdAt, revokedAt }) => (
          <li key={id} className="record">
            <div className="record-text">
              <strong className="truncate">{name ?? "Unnamed key"}</strong>
              <p className="hint">
                <code>{prefix}…</code> · {ROLE_NAMES[role]} {subject}
              </p>
            </div>
            <Time value={createdAt} />
            {revokedAt ? (
              <span className="tag">Revoked</span>
            ) : (
              <ConfirmButton
                label="Revoke"
                question={`Revoke ${name ?? prefix}?`}
                consequence="Whatever uses this key is signed out at once. That can’t be undone."
                onConfirm={() => revoke({ variables: { id } })}
              />
            )}
          </li>
        ))}
      </ul>
    </SetupPage>
  );
}

function KeyDialog({ onCreated, onClose }: { onCreated: (secret?: string) => void; onClose: () => void }) {
  const [create] = useMutation(CreateApiKeyDocument, { fetchPolicy: "no-cache" });
  const [revoke] = useMutation(RevokeApiKeyDocument);
  const { draft, bind, form } = useEditor({
    noun: "API key",
    stored: undefined,
    toDraft: () => ({ name: "", role: "USER", subject: "" }),
    async write({ name, role, subject }, _, { newId: id }) {
      const input = { id, role: role as CallerRole, name: name || null, subject: subject.trim() || null };
      try {
        onCreated((await create({ variables: { input } })).data?.createApiKey.secret);
      } catch (error) {
        if (!isIdTaken(error)) throw error;
        await revoke({ variables: { id } });
        throw new Error(
          "The key was made, but its secret was lost on the way, so it is revoked. Choose Create for a new one.",
          { cause: error },
        );
      }
    },
    onClose,
  });
  const { role } = draft;

  return (
    <Dialog title="New API key" onClose={onClose}>
      <Form submitLabel="Create" {...form}>
        <TextField label="Name" {...bind("name")} />
        <Select label="Role" options={ROLES} {...bind("role")} />
        <TextField
          label="Acts as"
          hint={
            role === "STAFF" ? "The name under which they are on record." : "The owner of the sessions that it makes."
          }
          required={role !== "ADMIN"}
          {...bind("subject")}
        />
      </Form>
    </Dialog>
  );
}
