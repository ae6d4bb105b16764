import { forgetAllKept } from "@/ui/kept";

const STORAGE_KEY = "gql-server.key";

/** Kept for this tab only. Changing it reloads the page, so that nothing read with another key stays in memory. */
export const credential = sessionStorage.getItem(STORAGE_KEY);

export const authorization: Record<string, string> = credential ? { Authorization: `Bearer ${credential}` } : {};

export function signIn(key: string) {
  sessionStorage.setItem(STORAGE_KEY, key);
  location.reload();
}

export function forgetCredential() {
  sessionStorage.removeItem(STORAGE_KEY);
}

export function signOut() {
  forgetAllKept();
  forgetCredential();
  location.reload();
}
