import type { ToolCallStatus } from "gql-server-client";

import type { DeliveryStatus, DocumentStatus, RunStatus, SessionStatus } from "@/api/generated";

export type Status = SessionStatus | RunStatus | ToolCallStatus | DocumentStatus | DeliveryStatus;

interface Look {
  label: string;
  tone: "neutral" | "accent" | "success" | "warning" | "danger";
}

const LOOKS: Partial<Record<string, Look>> = {
  IDLE: { label: "Idle", tone: "neutral" },
  QUEUED: { label: "Queued", tone: "neutral" },
  RUNNING: { label: "Running", tone: "accent" },
  INTERRUPTED: { label: "Needs input", tone: "warning" },
  AWAITING_INPUT: { label: "Needs input", tone: "warning" },
  COMPLETED: { label: "Completed", tone: "success" },
  SUCCEEDED: { label: "Done", tone: "success" },
  FAILED: { label: "Failed", tone: "danger" },
  DENIED: { label: "Denied", tone: "danger" },
  STOPPED: { label: "Stopped", tone: "neutral" },
  ABORTED: { label: "Stopped", tone: "neutral" },
  INDEXING: { label: "Indexing", tone: "accent" },
  READY: { label: "Ready", tone: "success" },
  PENDING: { label: "Pending", tone: "warning" },
  DELIVERED: { label: "Delivered", tone: "success" },
} satisfies Record<Status, Look>;

/** Enums gain members over time; one that this build doesn't know shows under its own name. */
export const lookOf = (status: Status): Look => LOOKS[status] ?? { label: status, tone: "neutral" };
