import { v5 as uuidOf } from "uuid";

/** One text in the browser's storage. */
export interface Kept {
  readonly get: () => string | undefined;
  readonly set: (value: string | undefined) => void;
}

/** Stands in where the browser forbids storage, as in some frames, until the page is left. */
const inMemory = new Map<string, string | undefined>();

/** The key is a hash of `names`, so that it tells the browser's next user nothing of who came before. */
export function kept(storage: "localStorage" | "sessionStorage", ...names: unknown[]): Kept {
  const key = `gql-chat:${uuidOf(JSON.stringify(names), uuidOf.URL)}`;
  return {
    get() {
      try {
        return window[storage].getItem(key) ?? inMemory.get(key);
      } catch {
        return inMemory.get(key);
      }
    },
    set(value) {
      try {
        if (value === undefined) window[storage].removeItem(key);
        else window[storage].setItem(key, value);
        inMemory.delete(key);
      } catch {
        inMemory.set(key, value);
      }
    },
  };
}
