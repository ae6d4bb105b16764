import { errorMessage } from "@/api/errors";

import { Notice } from "./Notice";

/** For a live view that could not be read again, and still shows what it had. */
export function OutOfDate({ error }: { error: unknown }) {
  if (!error) return null;
  return (
    <Notice tone="warning" title="This may be out of date">
      {errorMessage(error)}
    </Notice>
  );
}
