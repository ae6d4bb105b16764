import { useState } from "react";

/** A live value or, once it has been deleted, what it last was, so that a form for it does not vanish. */
export function useLastSeen<Value>(value: Value | null | undefined) {
  const [lastSeen, setLastSeen] = useState(value ?? undefined);
  if (value && value !== lastSeen) setLastSeen(value);
  return value ?? lastSeen;
}
