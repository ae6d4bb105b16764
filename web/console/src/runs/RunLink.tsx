import { Link } from "wouter";

import type { RunSummaryFragment } from "@/api/generated";
import { Avatar } from "@/ui/Avatar";

import { KIND_LABELS } from "./lifecycle";

export function RunLink({ run }: { run: RunSummaryFragment }) {
  const name = run.agent?.name ?? run.name;
  return (
    <Link href={`/runs/${run.id}`} className="run-link">
      <Avatar name={name} avatar={run.agent?.avatar} />
      <strong className="truncate">{name}</strong>
      <span className="tag">{KIND_LABELS[run.kind]}</span>
    </Link>
  );
}
