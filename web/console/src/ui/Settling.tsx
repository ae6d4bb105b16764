import { createContext, type ReactNode, useEffect, useState } from "react";

/** About the time that a person needs to see a change and hold back a click. */
const SETTLE_MS = 400;

export const IsSettling = createContext(false);

/** Buttons inside it rest for a moment whenever `subject` changes: a click then was meant for what stood there before. */
export function Settling({ subject, children }: { subject: string; children: ReactNode }) {
  const [settled, setSettled] = useState<string>();
  useEffect(() => {
    const timer = setTimeout(() => setSettled(subject), SETTLE_MS);
    return () => clearTimeout(timer);
  }, [subject]);
  return <IsSettling value={settled !== subject}>{children}</IsSettling>;
}
