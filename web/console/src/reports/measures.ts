import type { CountsFragment } from "@/api/generated";
import { count } from "@/ui/format";
import { dollars } from "@/usage/measures";

/** Versions serve different numbers of customers, so most measures are ratios. */
interface ReportMeasure {
  /** Null where there is nothing to divide by. */
  of: (counts: CountsFragment) => number | null;
  format: (amount: number) => string;
  /** The counts behind it. */
  basis: (counts: CountsFragment) => string;
}

const percent = new Intl.NumberFormat(undefined, { style: "percent", maximumFractionDigits: 1 });

export const asPercent = (ratio: number) => percent.format(ratio);

function share(noun: string, parts: (counts: CountsFragment) => [part: number, whole: number]): ReportMeasure {
  return {
    of(counts) {
      const [part, whole] = parts(counts);
      return whole > 0 ? part / whole : null;
    },
    format: asPercent,
    basis(counts) {
      const [part, whole] = parts(counts);
      return `${part.toLocaleString()} of ${count(whole, noun)}`;
    },
  };
}

export const REPORT_MEASURES = {
  Sessions: {
    of: ({ sessions }) => sessions,
    format: (amount) => amount.toLocaleString(),
    basis: ({ completedRuns, failedRuns }) => count(completedRuns + failedRuns, "run"),
  },
  "Thumbs down": share("rating", ({ ratedUp, ratedDown }) => [ratedDown, ratedUp + ratedDown]),
  "Without staff": share("session", ({ sessions, sessionsWithoutStaff }) => [sessionsWithoutStaff, sessions]),
  "Asked for a person": share("run", (counts) => [counts.staffRequests, counts.completedRuns + counts.failedRuns]),
  "Failed runs": share("run", ({ completedRuns, failedRuns }) => [failedRuns, completedRuns + failedRuns]),
  "Cost per session": {
    of: ({ cost, sessions }) => (cost !== null && sessions > 0 ? cost / sessions : null),
    format: dollars,
    basis: ({ cost }) => (cost === null ? "A price is unknown" : `${dollars(cost)} in all`),
  },
} satisfies Record<string, ReportMeasure>;

export type MeasureName = keyof typeof REPORT_MEASURES;

export const MEASURE_NAMES = Object.keys(REPORT_MEASURES) as MeasureName[];

export function figure(name: MeasureName, counts: CountsFragment) {
  const amount = REPORT_MEASURES[name].of(counts);
  return amount === null ? "–" : REPORT_MEASURES[name].format(amount);
}
