import { useApolloClient, useMutation } from "@apollo/client/react";
import { Plus } from "lucide-react";
import { useState } from "react";
import { useDebounce } from "use-debounce";

import { useCapabilities } from "@/agents/useCapabilities";
import { CredentialsDocument, DeleteCredentialDocument, SetCredentialDocument } from "@/api/generated";
import { useLive } from "@/api/live";
import { Button } from "@/ui/Button";
import { DeleteButton } from "@/ui/DeleteButton";
import { Dialog } from "@/ui/Dialog";
import { openDialog } from "@/ui/Dialogs";
import { Select, TextField } from "@/ui/fields";
import { Form, FormSection } from "@/ui/Form";
import { Notice } from "@/ui/Notice";
import { namesAsOptions } from "@/ui/options";
import { Pending } from "@/ui/states";
import { Time } from "@/ui/Time";
import { showSuccess } from "@/ui/toast";

import { SetupPage } from "./SetupPage";

export function CredentialsPage() {
  const { capabilities, error } = useCapabilities();
  const [typed, setTyped] = useState("");
  const [owner] = useDebounce(typed.trim(), 300);
  if (!capabilities) return <Pending error={error} />;
  return (
    <SetupPage>
      <div className="steps">
        <FormSection title="Providers’ keys" hint="This tenant’s requests use them in place of the server’s own.">
          <Credentials offered={capabilities.keyProviders} />
        </FormSection>
        <FormSection title="Users’ tokens" hint="With them, tools work in a user’s own account.">
          {capabilities.accountTools.length === 0 && (
            <p className="muted">
              No tool server takes one. Give a server <code>auth = "user"</code> in gql-server.toml.
            </p>
          )}
          <TextField label="User" type="search" placeholder="Their name, in full" value={typed} onChange={setTyped} />
          {owner && <Credentials key={owner} owner={owner} offered={capabilities.accountTools} />}
        </FormSection>
      </div>
    </SetupPage>
  );
}

/** One user's tokens or, without `owner`, the tenant's keys. `offered` names what can be given one. */
function Credentials({ owner, offered }: { owner?: string; offered: string[] }) {
  const { data, error } = useLive(CredentialsDocument, { owner });
  const [remove] = useMutation(DeleteCredentialDocument);
  if (!data) return <Pending error={error} />;
  const noun = owner ? "token" : "key";
  const rows = data.credentials.map((row) => ({ ...row, name: row.provider ?? row.toolServer ?? "" }));
  const held = rows.map(({ name }) => name);
  const set = (names: string[]) =>
    openDialog((close) => <SecretDialog {...{ owner, noun, names, held }} onClose={close} />);
  return (
    <>
      {rows.length === 0 && <p className="muted">{owner ? `${owner} has no token.` : "No key is stored."}</p>}
      <ul className="rows" aria-label={owner ? "Tokens" : "Keys"}>
        {rows.map(({ id, name, createdAt }) => (
          <li key={id} className="record">
            <div className="record-text">
              <strong>{name}</strong>
              <p className="hint">
                Set <Time value={createdAt} exact />
              </p>
            </div>
            <div className="buttons">
              <Button variant="plain" onClick={() => set([name])}>
                Replace
              </Button>
              <DeleteButton
                label={`Delete the ${noun} for ${name}`}
                consequence={
                  owner
                    ? `${owner} has to sign in again before its tools work for them.`
                    : "Requests fall back on the server’s own key, and fail if it has none."
                }
                onDelete={() => remove({ variables: { id } })}
              />
            </div>
          </li>
        ))}
      </ul>
      {offered.length > 0 && (
        <div className="buttons">
          <Button icon={Plus} onClick={() => set(offered)}>
            Set a {noun}
          </Button>
        </div>
      )}
    </>
  );
}

interface SecretDialogProps {
  owner: string | undefined;
  noun: string;
  names: string[];
  /** The names that have a secret already. */
  held: string[];
  onClose: () => void;
}

/** It does without `useEditor`, which would keep the secret in the tab's storage. */
function SecretDialog({ owner, noun, names, held, onClose }: SecretDialogProps) {
  const client = useApolloClient();
  const [name, setName] = useState(names[0] ?? "");
  const [secret, setSecret] = useState("");
  async function save() {
    const input = { secret: secret.trim(), ...(owner ? { owner, toolServer: name } : { provider: name }) };
    await client.mutate({ mutation: SetCredentialDocument, variables: { input }, fetchPolicy: "no-cache" });
    showSuccess(`The ${noun} for ${name} is set.`);
    onClose();
  }
  const notice = held.includes(name) && <Notice tone="neutral">This replaces the {noun} that is stored.</Notice>;
  return (
    <Dialog title={owner ? `Set a token for ${owner}` : "Set a key"} onClose={onClose}>
      <Form submitLabel="Save" notice={notice} onSubmit={save} onCancel={onClose}>
        <Select
          label={owner ? "Tool server" : "Provider"}
          options={namesAsOptions(names)}
          value={name}
          onChange={setName}
        />
        <TextField
          label="Secret"
          hint="It is stored encrypted, and never shown again."
          type="password"
          autoComplete="off"
          required
          value={secret}
          onChange={setSecret}
        />
      </Form>
    </Dialog>
  );
}
