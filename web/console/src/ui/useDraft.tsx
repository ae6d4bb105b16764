import { useState } from "react";

import { Button } from "./Button";
import { isSame } from "./isSame";
import { keep, kept, useKept } from "./kept";
import { Notice } from "./Notice";

/** For each edited field, its value before the edit and now, and those that saves without an answer may have stored. */
export type Edits<Draft> = {
  [Name in keyof Draft]?: { from: Draft[Name]; to: Draft[Name]; unanswered?: Draft[Name][] };
};

export const namesIn = <Draft,>(edits: Edits<Draft>) => Object.keys(edits) as (keyof Draft)[];

export const keptEdits = <Draft,>(key: string) => (kept(key) ?? {}) as Edits<Draft>;

export function keepEdits<Draft>(key: string, edits: Edits<Draft>) {
  keep(key, namesIn(edits).length > 0 ? edits : undefined);
}

export function noteUnanswered(key: string, sent: object) {
  const edits = { ...keptEdits<Record<string, unknown>>(key) };
  for (const [name, value] of Object.entries(sent)) {
    const edit = edits[name];
    if (edit) edits[name] = { ...edit, unanswered: [...(edit.unanswered ?? []), value as unknown] };
  }
  keepEdits(key, edits);
}

export function withEdits<Draft extends object>(values: Draft, edits: Edits<Draft>): Draft {
  return { ...values, ...Object.fromEntries(namesIn(edits).map((name) => [name, edits[name]?.to])) };
}

export function editsBetween<Draft extends object>(before: Draft, after: Draft) {
  const changed = (Object.keys(after) as (keyof Draft)[]).filter((name) => !isSame(before[name], after[name]));
  return Object.fromEntries(changed.map((name) => [name, { from: before[name], to: after[name] }])) as Edits<Draft>;
}

/**
 * Typed values, and `bind(name)` for the props that tie a field to one of them. Edits are kept under `key` until
 * `discard`. `restored` is the notice for edits that have come back. A form that saves something uses `useEditor`.
 */
export function useDraft<Draft extends object>(stored: Draft, key: string) {
  const [held, setEdits] = useKept<Edits<Draft>>(key);
  const [wasHeld, setWasHeld] = useState(held !== undefined);
  if (wasHeld && !held) setWasHeld(false);
  const edits: Edits<Draft> = held ?? {};
  const draft = withEdits(stored, edits);

  function edit<Name extends keyof Draft>(name: Name, to: Draft[Name]) {
    // Read again, because one event may change several fields.
    const next = { ...keptEdits<Draft>(key) };
    if (isSame(to, stored[name])) Reflect.deleteProperty(next, name);
    else next[name] = { from: stored[name], ...next[name], to };
    keepEdits(key, next);
  }

  const discard = () => setEdits(undefined);

  return {
    draft,
    edits,
    discard,
    bind: <Name extends keyof Draft>(name: Name) => ({
      value: draft[name],
      onChange: (value: Draft[Name]) => edit(name, value),
    }),
    restored: wasHeld && held && (
      <Notice tone="neutral" actions={<Button onClick={discard}>Discard</Button>}>
        Your unsaved changes are back.
      </Notice>
    ),
  };
}
