import type { ChatError, SignInState, VisitStore } from "gql-server-client";
import { CircleCheck } from "lucide";
import { useEffect, useState } from "preact/hooks";

import { Icon } from "./controls";
import { useStore } from "./hooks";
import { Failure, Loading } from "./Panel";
import { fill, toolLabel, useWords } from "./words";

/** For the page at a tool server's `redirect_url`. It ends the sign-in with the page's own address. */
export function FinishSignIn({ visit }: { visit: VisitStore }) {
  const words = useWords();
  const state = useStore(visit);
  const client = state.status === "ready" ? state.client : undefined;
  const [{ toolServer, error }, setOutcome] = useState<Omit<SignInState, "status">>({});
  useEffect(() => {
    client?.finishSignIn().then(
      (toolServer) => setOutcome({ toolServer }),
      (error: ChatError) => setOutcome({ error }),
    );
  }, [client]);

  if (state.status === "failed") return <Failure error={state.error} onRetry={visit.check} />;
  if (error) return <Failure error={error} />;
  if (toolServer === undefined) return <Loading />;
  return (
    <div class="blank" role="status">
      <Icon icon={CircleCheck} />
      <p>{fill(words.signedIn, toolLabel(words, toolServer))}</p>
    </div>
  );
}
