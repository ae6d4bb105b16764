import { useState } from "react";

import { errorCode } from "@/api/errors";

import { Button } from "./Button";
import { Notice } from "./Notice";
import { isSame, useDraft, withEdits } from "./useDraft";

interface Options<Stored, Draft> {
  noun: string;
  /** Tells the drafts of new things apart, as by where they will be put. */
  place?: string;
  stored: Stored | undefined;
  toDraft: (stored?: Stored) => Draft;
  readLatest: (stored: Stored) => Promise<Stored | null | undefined>;
  /** Without a target, it creates. */
  write: (draft: Draft, target: { id: string; expectedVersion: number } | undefined) => Promise<unknown>;
  onClose?: () => void;
}

/**
 * A draft of something that others may edit meanwhile. Saving applies the edited fields to its latest version. If
 * someone else changed one of those fields too, `notice` offers both ways out.
 */
export function useVersionedDraft<Stored extends { id: string; version: number }, Draft extends object>(
  options: Options<Stored, Draft>,
) {
  const { noun, place = "new", stored, toDraft, readLatest, write, onClose } = options;
  const [shown, setShown] = useState(stored);
  const { draft, edits, bind, revert, discard, restored } = useDraft(toDraft(shown), `${noun}:${stored?.id ?? place}`);
  const [conflict, setConflict] = useState<Stored>();

  function clashesWith(theirs: Draft) {
    return (Object.keys(edits) as (keyof Draft)[]).filter(
      (name) => !isSame(theirs[name], edits[name]?.from) && !isSame(theirs[name], edits[name]?.to),
    );
  }

  function close() {
    discard();
    onClose?.();
  }

  /** `overruled` is the version whose clashes the user has seen, and decided for their own edits. */
  async function save(overruled?: Stored): Promise<void> {
    if (!stored) return write(draft, undefined).then(close);
    const latest = await readLatest(stored);
    if (!latest) throw new Error(`This ${noun} has been deleted. Copy what you want to keep.`);
    const theirs = toDraft(latest);
    if (latest.version !== overruled?.version && clashesWith(theirs).length > 0) {
      setShown(latest);
      setConflict(latest);
      return;
    }
    try {
      await write(withEdits(theirs, edits), { id: latest.id, expectedVersion: latest.version });
    } catch (error) {
      // A taken handle is a CONFLICT too, so only the version tells.
      if (errorCode(error) !== "CONFLICT" || (await readLatest(stored))?.version === latest.version) throw error;
      return save(overruled);
    }
    close();
  }

  function takeTheirs(theirs: Draft) {
    for (const name of clashesWith(theirs)) revert(name);
    setConflict(undefined);
  }

  const notice = conflict ? (
    <Notice
      tone="warning"
      title={`Someone else changed this ${noun} while you were editing`}
      actions={
        <>
          <Button onClick={() => takeTheirs(toDraft(conflict))}>Load their version</Button>
          <Button onClick={() => save(conflict)}>Overwrite with mine</Button>
        </>
      }
    >
      You both changed: {clashesWith(toDraft(conflict)).map(inWords).join(", ")}. Nothing is saved yet. Either way, all
      other changes are kept.
    </Notice>
  ) : (
    restored
  );
  return { draft, bind, notice, save: () => save(), cancel: close };
}

/** `knowledgeBaseIds` becomes "knowledge bases". */
const inWords = (name: PropertyKey) =>
  String(name)
    .replace(/Id(s?)$/, "$1")
    .replace(/[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);
