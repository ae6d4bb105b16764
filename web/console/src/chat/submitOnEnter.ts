import type { KeyboardEvent } from "react";

/** Shift+Enter breaks the line, and an Enter that only confirms an input method's word does neither. */
export function submitOnEnter(event: KeyboardEvent<HTMLTextAreaElement>) {
  if (event.key !== "Enter" || event.shiftKey || event.nativeEvent.isComposing) return;
  event.preventDefault();
  event.currentTarget.form?.requestSubmit();
}
