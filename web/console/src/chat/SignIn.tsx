import { type Interrupt, signInOf } from "gql-server-client";
import { KeyRound } from "lucide-react";
import { useState } from "react";

import { chatClient } from "@/api/chatClient";
import { noteLeavingToSignIn } from "@/shell/useArrival";
import { Button } from "@/ui/Button";
import { TextField } from "@/ui/fields";
import { Form } from "@/ui/Form";

import { useChat } from "./useChat";

/** A sign-in that leads back to the console is finished on arrival. One that leads to an app's page is pasted here. */
export function SignIn({ interrupt }: { interrupt: Interrupt }) {
  const { store, showing } = useChat();
  const [address, setAddress] = useState("");
  const { toolServer, url } = signInOf(interrupt) ?? {};
  const cancel = () => store.dismiss(interrupt.id);
  const heading = (
    <h2>
      <KeyRound />
      <span>
        {interrupt.run.name} needs your account at <code>{toolServer}</code>
      </span>
    </h2>
  );
  // The link works once, so staff who look on must not use it up.
  if (showing === "preview") return heading;
  if (url && new URLSearchParams(url.split("?")[1]).get("redirect_uri") !== location.origin + location.pathname) {
    return (
      <Form submitLabel="Finish" onSubmit={() => chatClient.finishSignIn(address.trim())} onCancel={cancel}>
        {heading}
        <p>
          <a href={url} target="_blank" rel="noreferrer">
            Sign in
          </a>{" "}
          in a new tab. If this card is still here afterwards, paste the address that you were sent back to.
        </p>
        <TextField label="Address" type="url" value={address} onChange={setAddress} required />
      </Form>
    );
  }
  return (
    <>
      {heading}
      <p>{url ? "You come back here once you have signed in." : "It goes on when your app stores your token."}</p>
      <div className="buttons">
        <Button onClick={cancel}>Cancel</Button>
        {url && (
          <a className="button" data-variant="primary" href={url} rel="noreferrer" onClick={noteLeavingToSignIn}>
            Sign in
          </a>
        )}
      </div>
    </>
  );
}
