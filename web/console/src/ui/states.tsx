import { CircleAlert, LoaderCircle, type LucideIcon, SearchX } from "lucide-react";
import type { ReactNode } from "react";
import { Link } from "wouter";

import { errorMessage } from "@/api/errors";

import { Button } from "./Button";

interface EmptyStateProps {
  icon: LucideIcon;
  title: string;
  action?: ReactNode;
  children: ReactNode;
}

export function EmptyState({ icon: Icon, title, action, children }: EmptyStateProps) {
  return (
    <div className="empty-state">
      <span className="empty-icon">
        <Icon />
      </span>
      <h2>{title}</h2>
      <p>{children}</p>
      {action}
    </div>
  );
}

/** What stands in for a view until its data has come, or when it can't. */
export function Pending({ error }: { error?: unknown }) {
  if (!error) {
    return (
      <div className="empty-state loading" role="status" aria-label="Loading">
        <LoaderCircle className="spin" />
      </div>
    );
  }
  const reload = <Button onClick={() => location.reload()}>Reload</Button>;
  return (
    <EmptyState icon={CircleAlert} title="This could not be loaded" action={reload}>
      {errorMessage(error)}
    </EmptyState>
  );
}

export function NotFound({ noun, back }: { noun: string; back: string }) {
  const action = (
    <Link className="button" href={back}>
      Go back
    </Link>
  );
  return (
    <EmptyState icon={SearchX} title={`No such ${noun}`} action={action}>
      It was deleted, or the link is wrong.
    </EmptyState>
  );
}
