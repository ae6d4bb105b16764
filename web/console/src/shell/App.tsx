import { useQuery } from "@apollo/client/react";
import { useConnection } from "gql-server-client/react";
import { LoaderCircle } from "lucide-react";
import { useState } from "react";

import { chatClient } from "@/api/chatClient";
import { ViewerDocument, type ViewerQuery } from "@/api/generated";
import { Dialogs } from "@/ui/Dialogs";
import { keepFor } from "@/ui/kept";
import { Pending } from "@/ui/states";
import { Toaster } from "@/ui/Toaster";

import { KeyPrompt } from "./KeyPrompt";
import { Navigation } from "./Navigation";
import { Pages } from "./Pages";
import { useArrival } from "./useArrival";

export function App() {
  const state = useConnection(chatClient);
  const { data, error } = useQuery(ViewerDocument);
  if (state === "refused") return <KeyPrompt />;
  return (
    <div className="app">
      <div role="status">
        {state === "reconnecting" && (
          <p className="reconnecting" data-tone="warning">
            <LoaderCircle className="spin" /> Reconnecting to the server…
          </p>
        )}
      </div>
      {data && <Navigation viewer={data.viewer} />}
      <main>{data ? <PagesFor viewer={data.viewer} /> : <Pending error={error} />}</main>
      <Dialogs />
      <Toaster />
    </div>
  );
}

function PagesFor({ viewer: { tenant, role, subject } }: { viewer: ViewerQuery["viewer"] }) {
  // Before any page reads what was kept.
  useState(() => keepFor(JSON.stringify([tenant, role, subject])));
  useArrival(role);
  return <Pages />;
}
