import type { KeyboardEvent } from "react";

/** Shift+Enter breaks the line, and an Enter that only confirms an input method's word does neither. */
export function submitOnEnter(event: KeyboardEvent<HTMLTextAreaElement>) {
  if (event.key !== "Enter" || event.shiftKey || event.nativeEvent.isComposing) return;
  // A touch keyboard has no Shift+Enter, so there Enter breaks the line.
  if (matchMedia("(pointer: coarse)").matches) return;
  event.preventDefault();
  // A key that is still held from opening this field must not send what stands in it.
  if (!event.repeat) event.currentTarget.form?.requestSubmit();
}
