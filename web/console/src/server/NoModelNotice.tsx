import { Link } from "wouter";

import { useIsAdmin } from "@/shell/viewer";
import { Notice } from "@/ui/Notice";

/** Leads an admin to the first steps, for as long as every agent is on the built-in model. */
export function NoModelNotice({ agents }: { agents: { model: string }[] }) {
  if (!useIsAdmin() || agents.some(({ model }) => model.split(":")[0] !== "echo")) return null;
  return (
    <Notice
      tone="neutral"
      actions={
        <Link href="/setup" className="button">
          Attach a model
        </Link>
      }
    >
      No real model is attached yet, so agents only repeat what they are told.
    </Notice>
  );
}
