import { fromSegment, toSegment } from "@/ui/segment";
import { PERIODS } from "@/usage/periods";

/** What a report, or a list of its sessions, covers. It stands in the address. */
export interface Selection {
  id: string;
  days: number;
  version?: number;
  label?: { name: string; value: string };
}

export function selectionFrom(parts: { id: string; days?: string; version?: string; label?: string }): Selection {
  const [name, value] = parts.label?.split("-").map(fromSegment) ?? [];
  return {
    id: parts.id,
    days: PERIODS.some((period) => period.value === parts.days) ? Number(parts.days) : 30,
    version: Number(parts.version) || undefined,
    label: name && value ? { name, value } : undefined,
  };
}

export const reportHref = ({ id, days, version }: Selection) => `/agents/${id}/report/${days}/${version ?? "all"}`;

export function sessionsHref(selection: Selection) {
  const { label } = selection;
  return `${reportHref(selection)}/sessions${label ? `/${toSegment(label.name)}-${toSegment(label.value)}` : ""}`;
}
