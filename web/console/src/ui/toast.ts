import { makeVar } from "@apollo/client";

import { errorMessage } from "@/api/errors";

const SHOWN_MS = { success: 3000, danger: 10_000 };

export const toast = makeVar<{ tone: keyof typeof SHOWN_MS; text: string } | null>(null);

function show(tone: keyof typeof SHOWN_MS, text: string) {
  const shown = toast({ tone, text });
  setTimeout(() => toast() === shown && toast(null), SHOWN_MS[tone]);
}

export const showSuccess = (text: string) => show("success", text);
export const showError = (error: unknown) => show("danger", errorMessage(error));
