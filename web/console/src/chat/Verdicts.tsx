import { ShieldAlert } from "lucide-react";

import type { GuardAction, GuardStage } from "@/api/generated";
import { Time } from "@/ui/Time";

import type { Review } from "./useReview";

const ACTIONS: Record<GuardAction, (subject: string) => string> = {
  REWRITE: (subject) => `rewrote ${subject}`,
  BLOCK: (subject) => `blocked ${subject}`,
  RETRY: (subject) => `had the model write ${subject} again`,
  ASK_OWNER: (subject) => `asked the customer to approve ${subject}`,
  ASK_STAFF: (subject) => `asked staff to approve ${subject}`,
  FAIL: (subject) => `failed, and so blocked ${subject}`,
};

const SUBJECTS: Record<GuardStage, (tool: string) => string> = {
  MESSAGE: () => "a message",
  ARGUMENTS: (tool) => `a call to ${tool}`,
  RESULT: (tool) => `a result of ${tool}`,
  REPLY: () => "the reply",
  REASONING: () => "the reasoning",
};

export function Verdicts({ verdicts }: Pick<Review, "verdicts">) {
  if (verdicts.length === 0) return null;
  return (
    <ul className="verdicts" aria-label="Guards’ verdicts">
      {verdicts.map(({ id, guard, action, stage, tool, createdAt }) => (
        <li key={id}>
          <ShieldAlert />
          <span>
            The guard <code>{guard}</code> {ACTIONS[action](SUBJECTS[stage](tool ?? "a tool"))}.{" "}
            <Time value={createdAt} />
          </span>
        </li>
      ))}
    </ul>
  );
}
