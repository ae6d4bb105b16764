import { useState } from "react";

import { Button } from "./Button";
import { keep, kept, useKept } from "./kept";
import { Notice } from "./Notice";

/** For each edited field, its value before the edit and now. */
export type Edits<Draft> = { [Name in keyof Draft]?: { from: Draft[Name]; to: Draft[Name] } };

export const isSame = (a: unknown, b: unknown) => JSON.stringify(a) === JSON.stringify(b);

export function withEdits<Draft extends object>(values: Draft, edits: Edits<Draft>): Draft {
  const names = Object.keys(edits) as (keyof Draft)[];
  return { ...values, ...Object.fromEntries(names.map((name) => [name, edits[name]?.to])) };
}

/**
 * A form's values, and `bind(name)` for the props that tie a field to one of them. Edits are kept under `key` until
 * `discard`, which a form calls when it is saved or cancelled. `restored` is the notice for edits that have come back.
 */
export function useDraft<Draft extends object>(stored: Draft, key: string) {
  const [held, setEdits] = useKept<Edits<Draft>>(key);
  const [wasHeld, setWasHeld] = useState(held !== undefined);
  if (wasHeld && !held) setWasHeld(false);
  const edits: Edits<Draft> = held ?? {};
  const draft = withEdits(stored, edits);

  /** Reads the edits again, because one event may change several fields. */
  function update<Name extends keyof Draft>(name: Name, change: (earlier: Edits<Draft>[Name]) => Edits<Draft>[Name]) {
    const { [name]: earlier, ...others } = (kept(key) ?? {}) as Edits<Draft>;
    const edit = change(earlier);
    const next = edit ? { ...others, [name]: edit } : others;
    keep(key, Object.keys(next).length > 0 ? next : undefined);
  }

  function edit<Name extends keyof Draft>(name: Name, to: Draft[Name]) {
    update(name, (earlier) => (isSame(to, stored[name]) ? undefined : { from: stored[name], ...earlier, to }));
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
    revert: (name: keyof Draft) => update(name, () => undefined),
    changed: (name: keyof Draft) => name in edits,
    restored: wasHeld && held && (
      <Notice tone="neutral" actions={<Button onClick={discard}>Discard</Button>}>
        Your unsaved changes are back.
      </Notice>
    ),
  };
}
