import { authorization } from "./credential";
import { refusalMessage } from "./errors";

/** Gives the new file's id. Without `owner`, the file is the caller's own. */
export async function upload(file: File, owner?: string) {
  const body = new FormData();
  body.set("file", file);
  const query = owner === undefined ? "" : `?${new URLSearchParams({ owner })}`;
  const response = await fetch(`files${query}`, { method: "POST", headers: authorization, body });
  if (!response.ok) throw new Error(refusalMessage(response.status, await response.text()));
  return ((await response.json()) as { id: string }).id;
}
