import { Link } from "wouter";

import type { SumsFragment, UsageSumsQuery } from "@/api/generated";

import type { Measure } from "./measures";
import { DAY_MS } from "./periods";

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
  const bars = rows
    .map((row) => ({ ...row, amount: measure.of(row), text: measure.format(measure.of(row)) }))
    .toSorted((a, b) => b.amount - a.amount);
  const note = rows.length > MOST_RANKED && `The highest ${MOST_RANKED} of ${rows.length.toLocaleString()}`;
  return <Bars title={title} bars={bars.slice(0, MOST_RANKED)} note={note} />;
}

interface BarsProps {
  title: string;
  bars: { label: string; href?: string; amount: number; text: string }[];
  note?: string | false;
}

export function Bars({ title, bars, note }: BarsProps) {
  const most = Math.max(0, ...bars.map(({ amount }) => amount));
  return (
    <section className="chart">
      <h2>{title}</h2>
      <ul className="ranking" aria-label={title}>
        {bars.map(({ label, href, amount, text }, index) => (
          <li key={index}>
            <div className="chart-line">
              <span className="truncate">{href ? <Link href={href}>{label}</Link> : label}</span>
              <span className="hint">{text}</span>
            </div>
            <div className="track">
              <span data-tone="accent" style={{ width: share(amount, most) }} />
            </div>
          </li>
        ))}
      </ul>
      {note && <p className="hint">{note}</p>}
    </section>
  );
}
