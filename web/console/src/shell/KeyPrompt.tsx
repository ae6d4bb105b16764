import { useState } from "react";

import { credential, signIn } from "@/api/credential";
import { TextField } from "@/ui/fields";
import { Form } from "@/ui/Form";
import { Notice } from "@/ui/Notice";

import logo from "./logo.svg";

export function KeyPrompt() {
  const [key, setKey] = useState("");
  const refusal = credential && <Notice tone="danger">That key is wrong, expired or revoked.</Notice>;
  return (
    <main className="key-prompt">
      <img src={logo} alt="" width={44} height={44} />
      <h1>Sign in to gql-server</h1>
      <Form submitLabel="Sign in" notice={refusal} onSubmit={() => signIn(key.trim())}>
        <TextField
          label="API key"
          hint="A JWT works too. It is kept in this tab only."
          type="password"
          value={key}
          onChange={setKey}
          required
          autoFocus
        />
      </Form>
      <p className="hint">
        No key yet? Make one on the server:
        <code>gql-server keys create --tenant default --role admin</code>
      </p>
    </main>
  );
}
