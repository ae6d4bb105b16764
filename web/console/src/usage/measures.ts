import type { SumsFragment } from "@/api/generated";

const currency = { style: "currency", currency: "USD" } as const;
const cents = new Intl.NumberFormat(undefined, currency);
const fractions = new Intl.NumberFormat(undefined, { ...currency, maximumSignificantDigits: 2 });

/** Most single calls cost less than a cent. */
export const dollars = (amount: number) => (amount > 0 && amount < 0.01 ? fractions : cents).format(amount);

export interface Measure {
  of: (sums: SumsFragment) => number;
  format: (amount: number) => string;
}

const whole = (amount: number) => amount.toLocaleString();

export const MEASURES = {
  Tokens: { of: (sums) => sums.inputTokens + sums.outputTokens, format: whole },
  Cost: { of: (sums) => sums.knownCost ?? 0, format: dollars },
  Calls: { of: (sums) => sums.calls, format: whole },
  Failures: { of: (sums) => sums.failedCalls, format: whole },
} satisfies Record<string, Measure>;
