import { lookOf, type Status } from "./status";

export function StatusBadge({ status }: { status: Status }) {
  const { label, tone } = lookOf(status);
  return (
    <span className="badge" data-tone={tone}>
      {label}
    </span>
  );
}
