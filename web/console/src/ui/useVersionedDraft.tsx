import { useState } from "react";

import { errorCode } from "@/api/errors";

import { Button } from "./Button";
import { Notice } from "./Notice";
import { useDraft } from "./useDraft";

interface Options<Stored, Draft> {
  noun: string;
  stored: Stored | undefined;
  toDraft: (stored?: Stored) => Draft;
  readLatest: (stored: Stored) => Promise<Stored | null | undefined>;
  /** Without a target, it creates. */
  write: (draft: Draft, target: { id: string; expectedVersion: number } | undefined) => Promise<unknown>;
}

/** A draft of something that others may edit meanwhile. When they did, `conflict` offers both ways out. */
export function useVersionedDraft<Stored extends { id: string; version: number }, Draft extends object>(
  options: Options<Stored, Draft>,
) {
  const { noun, stored, toDraft, readLatest, write } = options;
  const { draft, bind, setDraft } = useDraft(toDraft(stored));
  const [base, setBase] = useState(stored);
  const [latest, setLatest] = useState<Stored>();

  async function save(over = base) {
    try {
      await write(draft, over && { id: over.id, expectedVersion: over.version });
    } catch (error) {
      // A taken handle is a CONFLICT too, so only the version tells.
      const newer = over && errorCode(error) === "CONFLICT" && (await readLatest(over));
      if (!newer || newer.version === over.version) throw error;
      setLatest(newer);
    }
  }

  function load(newer: Stored) {
    setDraft(toDraft(newer));
    setBase(newer);
    setLatest(undefined);
  }

  const conflict = latest && (
    <Notice
      tone="warning"
      title={`Someone else changed this ${noun} while you were editing`}
      actions={
        <>
          <Button onClick={() => load(latest)}>Load their version</Button>
          <Button onClick={() => save(latest)}>Overwrite with mine</Button>
        </>
      }
    >
      Your changes are still in the form, and are not saved.
    </Notice>
  );
  return { draft, bind, conflict, save: () => save() };
}
