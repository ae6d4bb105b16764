import { Window } from "happy-dom";
import { createElement, Suspense, useEffect } from "react";
import { createRoot } from "react-dom/client";
import { RelayEnvironmentProvider } from "react-relay";
import { createEnvironment } from "../recipes/relay/environment";
import { useTranscript } from "../recipes/relay/useTranscript";
import { getToken, report, reportError, serve } from "./remote";

const page = new Window();
Object.assign(globalThis, { window: page, document: page.document });

let transcript: ReturnType<typeof useTranscript>;

function Transcript({ id }: { id: string }) {
  const current = useTranscript(id, reportError);
  useEffect(() => {
    transcript = current;
    report("view", { ...current, hasOlder: current.hasPrevious });
  });
  return null;
}

const finished = (start: (options: { onComplete: (error: Error | null) => void }) => unknown) =>
  new Promise<void>((resolve, reject) => start({ onComplete: (error) => (error ? reject(error) : resolve()) }));

serve({
  open(url: string, id: string) {
    const children = createElement(Suspense, null, createElement(Transcript, { id }));
    const app = createElement(RelayEnvironmentProvider, { environment: createEnvironment(url, getToken), children });
    createRoot(document.createElement("div")).render(app);
  },
  loadOlder: (count: number) => finished((options) => transcript.loadPrevious(count, options)),
  refetch: (last: number) =>
    finished((options) => transcript.refetch({ last }, { ...options, fetchPolicy: "network-only" })),
});
