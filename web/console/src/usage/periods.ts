export const DAY_MS = 86_400_000;

/** By their number of days. */
export const PERIODS = [7, 30, 90].map((days) => ({ value: String(days), label: `Last ${days} days` }));

/** When the last so many UTC days began, today included, in milliseconds. */
export const startOfPeriod = (days: number) => (Math.floor(Date.now() / DAY_MS) - days + 1) * DAY_MS;
