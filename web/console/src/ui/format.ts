const compact = new Intl.NumberFormat(undefined, { notation: "compact", maximumFractionDigits: 1 });

export const count = (amount: number, noun: string) => `${amount.toLocaleString()} ${noun}${amount === 1 ? "" : "s"}`;

export function tokens(usage: { inputTokens: number; outputTokens: number }) {
  return `${compact.format(usage.inputTokens)} in · ${compact.format(usage.outputTokens)} out`;
}

export function bytes(size: number) {
  if (size < 1000) return count(size, "byte");
  return size < 1e6 ? `${Math.round(size / 1000)} kB` : `${(size / 1e6).toFixed(1)} MB`;
}

export function duration(milliseconds: number) {
  if (milliseconds < 1000) return `${Math.max(0, Math.round(milliseconds))} ms`;
  if (milliseconds < 60_000) return `${(milliseconds / 1000).toFixed(1)} s`;
  const minutes = Math.floor(milliseconds / 60_000);
  if (minutes < 60) return `${minutes} min ${Math.floor(milliseconds / 1000) % 60} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export const jsonText = (value: unknown) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

export function parseJson(text: string, field: string): unknown {
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new Error(`${field} must be JSON. ${(error as Error).message}`, { cause: error });
  }
}

export const nonBlankLines = (text: string) =>
  text
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);

export function progressText({
  progress,
  progressMessage,
}: {
  progress: number | null;
  progressMessage: string | null;
}) {
  return [progressMessage, progress !== null && `${Math.round(progress * 100)}%`].filter(Boolean).join(" · ");
}

/** What became of an interrupt that was answered, and who did it. */
export function decisionText({ approved, resolvedBy }: { approved: boolean | null; resolvedBy: string | null }) {
  const decision = approved === null ? "Answered" : approved ? "Approved" : "Denied";
  return resolvedBy ? `${decision} by ${resolvedBy}` : decision;
}

export const unlessEmpty = (value: unknown) => (Object.keys(value ?? {}).length > 0 ? value : undefined);
