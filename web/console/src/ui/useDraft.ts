import { useState } from "react";

/** A form's values, and `bind(name)` for the props that tie a field to one of them. */
export function useDraft<Draft extends object>(initial: Draft) {
  const [first] = useState(initial);
  const [draft, setDraft] = useState(initial);
  const bind = <Name extends keyof Draft>(name: Name) => ({
    value: draft[name],
    onChange: (value: Draft[Name]) => setDraft((current) => ({ ...current, [name]: value })),
  });
  return { draft, bind, setDraft, changed: (name: keyof Draft) => draft[name] !== first[name] };
}
