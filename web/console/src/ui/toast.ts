import { makeVar } from "@apollo/client";

import { errorMessage } from "@/api/errors";

const SHOWN_MS = { success: 3000, danger: 10_000 };

export interface Toast {
  tone: keyof typeof SHOWN_MS;
  text: string;
  /** It stays until it is dismissed. Any other toast gives way to the next. */
  lasting?: boolean;
}

export const toasts = makeVar<Toast[]>([]);

export const dismiss = (toast: Toast) => toasts(toasts().filter((other) => other !== toast));

export function show(toast: Toast) {
  toasts([...toasts().filter(({ lasting, text }) => lasting && text !== toast.text), toast]);
  if (!toast.lasting) setTimeout(() => dismiss(toast), SHOWN_MS[toast.tone]);
}

export const showSuccess = (text: string) => show({ tone: "success", text });
export const showError = (error: unknown) => show({ tone: "danger", text: errorMessage(error) });
export const showWarning = (text: string) => show({ tone: "danger", text, lasting: true });
