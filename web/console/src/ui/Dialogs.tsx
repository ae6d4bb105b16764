import { makeVar } from "@apollo/client";
import { useReactiveVar } from "@apollo/client/react";
import { type ReactNode, Suspense, useEffect } from "react";

const opened = makeVar<{ key: number; content: ReactNode }[]>([]);
let lastKey = 0;

/**
 * Shows a dialog at the root of the page, so that it outlives the row that opened it. It has none of that row's
 * contexts, and its props stay as they were, so it reads for itself what must be current.
 */
export function openDialog(render: (close: () => void) => ReactNode) {
  const key = ++lastKey;
  const close = () => void opened(opened().filter((other) => other.key !== key));
  opened([...opened(), { key, content: render(close) }]);
}

/** Renders the open dialogs. Going to another address closes them. */
export function Dialogs() {
  useEffect(() => {
    const closeAll = () => void opened([]);
    addEventListener("hashchange", closeAll);
    return () => removeEventListener("hashchange", closeAll);
  }, []);
  return useReactiveVar(opened).map(({ key, content }) => <Suspense key={key}>{content}</Suspense>);
}
