import { Link } from "wouter";

import type { SumsFragment, UsageSumsQuery } from "@/api/generated";

import type { Measure } from "./measures";

export const DAY_MS = 86_400_000;
const MOST_RANKED = 8;
const dayName = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", timeZone: "UTC" });

const share = (amount: number, most: number) => `${most > 0 ? (100 * amount) / most : 0}%`;

interface DayChartProps {
  rows: UsageSumsQuery["days"];
  /** The start of the first day, in milliseconds. */
  from: number;
  days: number;
  measure: Measure;
}

export function DayChart({ rows, from, days, measure }: DayChartProps) {
  const amounts = new Map(rows.map((row) => [Date.parse(row.day ?? ""), measure.of(row)]));
  const most = Math.max(0, ...amounts.values());
  const starts = Array.from({ length: days }, (_, index) => from + index * DAY_MS);
  return (
    <section className="chart">
      <div className="chart-line">
        <h2>By day, in UTC</h2>
        <span className="hint">Highest: {measure.format(most)}</span>
      </div>
      <div className="columns">
        {starts.map((start) => {
          const amount = amounts.get(start) ?? 0;
          const label = `${dayName.format(start)}: ${measure.format(amount)}`;
          return (
            <div key={start} role="img" aria-label={label} title={label}>
              <span style={{ height: share(amount, most) }} />
            </div>
          );
        })}
      </div>
      <div className="chart-line hint">
        <span>{dayName.format(from)}</span>
        <span>{dayName.format(starts.at(-1))}</span>
      </div>
    </section>
  );
}

interface RankingProps {
  title: string;
  rows: (SumsFragment & { label: string; href?: string })[];
  measure: Measure;
}

export function Ranking({ title, rows, measure }: RankingProps) {
  const ranked = rows.toSorted((a, b) => measure.of(b) - measure.of(a));
  const most = ranked[0] ? measure.of(ranked[0]) : 0;
  return (
    <section className="chart">
      <h2>{title}</h2>
      <ul className="ranking" aria-label={title}>
        {ranked.slice(0, MOST_RANKED).map((row, index) => (
          <li key={index}>
            <div className="chart-line">
              <span className="truncate">{row.href ? <Link href={row.href}>{row.label}</Link> : row.label}</span>
              <span className="hint">{measure.format(measure.of(row))}</span>
            </div>
            <div className="track">
              <span data-tone="accent" style={{ width: share(measure.of(row), most) }} />
            </div>
          </li>
        ))}
      </ul>
      {rows.length > MOST_RANKED && (
        <p className="hint">
          The highest {MOST_RANKED} of {rows.length.toLocaleString()}
        </p>
      )}
    </section>
  );
}
