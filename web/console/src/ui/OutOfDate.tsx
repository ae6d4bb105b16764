import { useReactiveVar } from "@apollo/client/react";

import { errorMessage } from "@/api/errors";
import { outOfDate } from "@/api/live";

import { Notice } from "./Notice";

/** Stands for as long as any view that could not be read again still shows what it had. */
export function OutOfDate() {
  const [error] = useReactiveVar(outOfDate);
  if (!error) return null;
  return (
    <Notice tone="warning" title="This may be out of date">
      {errorMessage(error)}
    </Notice>
  );
}
