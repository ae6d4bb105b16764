import { Link } from "wouter";

import { useIsAdmin } from "@/shell/viewer";
import { Notice } from "@/ui/Notice";

/** Leads an admin to the first steps, for as long as every agent is on the built-in model. */
export function NoModelNotice({ agents }: { agents: { model: string }[] }) {
  if (!useIsAdmin() || agents.some(({ model }) => model.split(":")[0] !== "echo")) return null;
  return (
    <Notice
      tone="neutral"
      title="No real model is attached yet"
      actions={
        <Link href="/setup" className="button">
          Attach a model
        </Link>
      }
    >
      Agents only repeat what they are told. Start the server with a key such as <code>ANTHROPIC_API_KEY</code>, or name
      a local model’s server, and then pick the model for an agent.
    </Notice>
  );
}
