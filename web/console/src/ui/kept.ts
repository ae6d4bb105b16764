import { useCallback, useSyncExternalStore } from "react";

// What was typed and not yet saved. It lies in the tab's storage, so it outlasts a link, a reload and a new sign-in.

const PREFIX = "gql-server.kept.";
const OWNER = "owner";

const values = new Map<string, unknown>();
/** The keys whose value did not fit into the storage, and is only in memory. */
const unstored = new Set<string>();
const listeners = new Set<() => void>();
/** For each holder of work that can't be kept, whether it has any now. */
const risks = new Map<object, () => boolean>();

addEventListener("beforeunload", (event) => {
  if (unstored.size > 0 || [...risks.values()].some((isAtRisk) => isAtRisk())) event.preventDefault();
});

export function kept(key: string): unknown {
  if (!values.has(key)) values.set(key, JSON.parse(sessionStorage.getItem(PREFIX + key) ?? "null") ?? undefined);
  return values.get(key);
}

/** Undefined forgets it. */
export function keep(key: string, value: unknown) {
  values.set(key, value);
  unstored.delete(key);
  sessionStorage.removeItem(PREFIX + key);
  try {
    if (value !== undefined) sessionStorage.setItem(PREFIX + key, JSON.stringify(value));
  } catch {
    unstored.add(key);
  }
  for (const listener of listeners) listener();
}

export function forgetAllKept() {
  values.clear();
  unstored.clear();
  risks.clear();
  for (const key of Object.keys(sessionStorage)) if (key.startsWith(PREFIX)) sessionStorage.removeItem(key);
}

/** Someone else who signs in at this tab must not see what the one before had typed. */
export function keepFor(owner: string) {
  if (kept(OWNER) === owner) return;
  forgetAllKept();
  keep(OWNER, owner);
}

function subscribe(listener: () => void) {
  listeners.add(listener);
  return () => void listeners.delete(listener);
}

/** Like `useState`, but the value outlives the component. */
export function useKept<Value>(key: string) {
  const value = useSyncExternalStore(subscribe, () => kept(key)) as Value | undefined;
  return [value, useCallback((next: Value | undefined) => keep(key, next), [key])] as const;
}

/** From now on, in any view, the browser asks before it reloads or closes the page while `isAtRisk` holds. */
export function askBeforeUnload(holder: object, isAtRisk: () => boolean) {
  risks.set(holder, isAtRisk);
}

export function askBeforeUnloadDuring<Value>(work: Promise<Value>) {
  askBeforeUnload(work, () => true);
  return work.finally(() => risks.delete(work));
}
