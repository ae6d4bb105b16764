import type { SessionStore } from "gql-server-client";
import { useEffect, useState } from "react";

interface Found {
  messageId: string;
  inTranscript: boolean;
  error?: unknown;
}

/** Loads the stretch of the transcript that the address names. `found` is unset until a named message was looked for. */
export function useAddress(store: SessionStore, messageId: string | undefined) {
  const [found, setFound] = useState<Found>();
  const [attempt, setAttempt] = useState(0);
  useEffect(() => {
    if (!messageId) return void store.showLatest();
    let isCurrent = true;
    store.showMessage(messageId).then(
      (inTranscript) => isCurrent && setFound({ messageId, inTranscript }),
      (error: unknown) => isCurrent && setFound({ messageId, inTranscript: false, error }),
    );
    return () => {
      isCurrent = false;
      setFound(undefined);
    };
  }, [store, messageId, attempt]);
  return { found: found?.messageId === messageId ? found : undefined, lookAgain: () => setAttempt(attempt + 1) };
}
