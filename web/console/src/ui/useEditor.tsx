import { useState } from "react";

import { errorCode, isIdTaken, isOutcomeUnknown } from "@/api/errors";

import { Conflict } from "./Conflict";
import type { Option } from "./fields";
import { isSame } from "./isSame";
import { keep, kept } from "./kept";
import { Notice } from "./Notice";
import { showSuccess, showWarning } from "./toast";
import {
  type Edits,
  editsBetween,
  keepEdits,
  keptEdits,
  namesIn,
  noteUnanswered,
  useDraft,
  withEdits,
} from "./useDraft";
import { useIsShown } from "./useIsShown";

interface Saved {
  id: string;
  version?: number;
}

interface Options<Stored extends Saved, Draft> {
  noun: string;
  /** Tells the drafts of new things apart, as by where they will be put. */
  place?: string;
  /** It may be live. Without it, saving creates. */
  stored: Stored | undefined;
  toDraft: (stored?: Stored) => Draft;
  /** Gives nothing for what was deleted. Without it, `stored` counts as the latest, and a new thing can't be edited. */
  readLatest?: (id: string) => Promise<Stored | null | undefined>;
  /**
   * Without a target it creates. `newId` stays the same when a creation is repeated, so it is the id to ask the server
   * for. If the server picks the id, `write` gives it.
   */
  write: (
    values: Draft,
    target: { id: string; expectedVersion: Stored["version"] } | undefined,
    more: { newId: string; changed: (name: keyof Draft) => boolean },
  ) => Promise<string | undefined> | Promise<void>;
  /** Called when all is saved, if the form is still there. By default, `onClose` is. */
  onSaved?: (id: string, values: Draft) => unknown;
  onClose?: () => void;
  /** For a conflict: what to call the fields whose names don't say it, and the values that were picked. */
  labels?: Partial<Record<keyof Draft, string>>;
  options?: Option[];
}

/**
 * The one way to edit and save: `bind(name)` ties a field to the draft, and `form` holds the props of its `Form`.
 * Saving applies the edited fields to the latest version. If someone else changed one of those too, the user chooses.
 */
export function useEditor<Stored extends Saved, Draft extends object>(options: Options<Stored, Draft>) {
  const { noun, place = "new", toDraft, readLatest, write, onClose, onSaved = onClose } = options;
  const isShown = useIsShown();
  const [stored, setStored] = useNewest(options.stored);
  const keyOf = (id: string | undefined) => `${noun}:${id ?? place}`;
  const key = keyOf(stored?.id);
  const { draft, edits, bind, discard, restored } = useDraft(toDraft(stored), key);
  const [phase, setPhase] = useState<"saving" | "typed since">();

  async function read(id: string) {
    const latest = readLatest ? await readLatest(id) : stored;
    if (!latest) throw new Error(`This ${noun} has been deleted. Copy what you want to keep.`);
    return latest;
  }

  /** Gives the values that it saved, or nothing if there is a conflict. */
  async function update(id: string, cancelled: AbortSignal): Promise<Draft | undefined> {
    const latest = await read(id);
    cancelled.throwIfAborted();
    setStored(latest);
    const [theirs, mine] = [toDraft(latest), keptEdits<Draft>(keyOf(id))];
    if (clashes(mine, theirs).length > 0) return undefined;
    const values = withEdits(theirs, mine);
    if (isSame(values, theirs)) return rebase(id, keyOf(id), theirs, values);
    try {
      const changed = (name: keyof Draft) => !isSame(values[name], theirs[name]);
      await write(values, { id, expectedVersion: latest.version }, { newId: id, changed });
    } catch (error) {
      if (isOutcomeUnknown(error)) noteUnanswered(keyOf(id), values);
      // A taken handle is a CONFLICT too, so only the version tells.
      if (errorCode(error) !== "CONFLICT" || (await read(id)).version === latest.version) throw error;
      return update(id, cancelled);
    }
    return cancelled.aborted ? values : rebase(id, keyOf(id), theirs, values);
  }

  /**
   * A creation that got no answer is repeated as it was and then edited, so that there is one thing whether or not it had
   * arrived. What can't be edited is made anew if its values have changed.
   */
  async function create(cancelled: AbortSignal) {
    const unanswered = kept(`${key}:sent`) as { newId: string; values: Draft } | undefined;
    const typed = withEdits(toDraft(), keptEdits<Draft>(key));
    const isRepeat = unanswered && (readLatest !== undefined || isSame(unanswered.values, typed));
    const { newId, values } = isRepeat ? unanswered : { newId: randomId(), values: typed };
    keep(`${key}:sent`, { newId, values });
    let id = newId;
    try {
      const made = await write(values, undefined, { newId, changed: () => true });
      if (typeof made === "string") id = made;
    } catch (error) {
      if (isOutcomeUnknown(error)) throw error;
      keep(`${key}:sent`, undefined);
      if (!isIdTaken(error)) throw error;
    }
    keep(`${key}:sent`, undefined);
    if (unanswered && !isRepeat)
      showWarning(`The try that got no answer may have made another ${noun}, as it was then.`);
    if (cancelled.aborted) return { id, values };
    await rebase(readLatest && id, key, toDraft(), values);
    if (!readLatest && kept(key)) showWarning(`The ${noun} was made without what you typed meanwhile.`);
    const isEdited = unanswered && readLatest && kept(keyOf(id));
    return { id, values: isEdited ? await update(id, cancelled) : values };
  }

  /** Of the edits under `from`, keeps what was typed since `sent` left, as edits of the thing as it is now saved. */
  async function rebase(id: string | undefined, from: string, before: Draft, sent: Draft) {
    const typedSince = () => editsBetween(sent, withEdits(before, keptEdits<Draft>(from)));
    const latest = id && namesIn(typedSince()).length > 0 ? await read(id) : undefined;
    const left = typedSince();
    // The server may have tidied a value, which is no change by someone else.
    const tidied = latest ? toDraft(latest) : sent;
    keepEdits(from, {});
    keepEdits(id ? keyOf(id) : from, editsBetween(tidied, withEdits(tidied, left)));
    if (latest) setStored(latest);
    return sent;
  }

  async function save(cancelled: AbortSignal) {
    setPhase("saving");
    try {
      const { id, values } = stored
        ? { id: stored.id, values: await update(stored.id, cancelled) }
        : await create(cancelled);
      if (cancelled.aborted) return;
      if (!isShown.current) {
        if (!values) throw new Error(`Someone else changed the ${noun} too. Open it again to choose.`);
        showSuccess(`The ${noun} is saved.`);
      } else if (values && kept(keyOf(id))) setPhase("typed since");
      else if (values) await onSaved?.(id, values);
    } finally {
      setPhase((now) => (now === "saving" ? undefined : now));
    }
  }

  function cancel() {
    discard();
    keep(`${key}:sent`, undefined);
    onClose?.();
  }

  // While saving, a change in `stored` may be this form's own.
  const theirs = toDraft(stored);
  const clashing = stored && phase !== "saving" ? clashes(edits, theirs) : [];
  const settle = (winner: Draft) => {
    const settled = Object.fromEntries(clashing.map((name) => [name, winner[name]]));
    keepEdits(key, editsBetween(theirs, { ...draft, ...settled }));
  };
  function describe(value: unknown): string {
    if (Array.isArray(value)) return value.map(describe).join(", ");
    if (value instanceof Object) return Object.values(value).map(describe).join(" · ");
    return options.options?.find((option) => option.value === value)?.label ?? String(value);
  }
  const conflict = clashing.length > 0 && (
    <Conflict
      noun={noun}
      fields={clashing.map((name) => ({
        label: options.labels?.[name] ?? inWords(name),
        theirs: describe(theirs[name]),
        mine: describe(draft[name]),
      }))}
      onTheirs={() => settle(theirs)}
      onMine={() => settle(draft)}
    />
  );
  const typedSince = phase === "typed since" && namesIn(edits).length > 0 && (
    <Notice tone="neutral">Saved, but for what you typed meanwhile. Save again to keep that too.</Notice>
  );
  const status = typedSince || restored;
  const notice = (status || conflict) && (
    <>
      {status}
      {conflict}
    </>
  );
  return { draft, bind, isNew: !stored, form: { onSubmit: save, onCancel: cancel, notice } };
}

/** `crypto.randomUUID` is missing on a page that is served over plain HTTP. */
export const randomId = () =>
  "xxxxxxxx-xxxx-4xxx-8xxx-xxxxxxxxxxxx".replace(/x/g, () =>
    ((crypto.getRandomValues(new Uint8Array(1))[0] ?? 0) % 16).toString(16),
  );

/** `given`, unless the setter has been called since `given` last changed. */
function useNewest<Value>(given: Value | undefined) {
  const [newer, setNewer] = useState<{ value: Value; than: Value | undefined }>();
  const isNewer = newer && isSame(newer.than, given);
  if (newer && !isNewer) setNewer(undefined);
  return [isNewer ? newer.value : given, (value: Value) => setNewer({ value, than: given })] as const;
}

/** The edited fields that someone else has changed to something else. */
const clashes = <Draft,>(edits: Edits<Draft>, theirs: Draft) =>
  namesIn(edits).filter((name) => {
    const { from, to, unanswered = [] } = edits[name] ?? {};
    return ![from, to, ...unanswered].some((value) => isSame(theirs[name], value));
  });

/** `knowledgeBaseIds` becomes "knowledge bases". */
const inWords = (name: PropertyKey) =>
  String(name)
    .replace(/Id(s?)$/, "$1")
    .replace(/[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);
