import { type ReactNode, type SubmitEvent, useRef, useState } from "react";

import { errorMessage, isOutcomeUnknown } from "@/api/errors";

import { Button } from "./Button";
import { Notice } from "./Notice";
import { showWarning } from "./toast";
import { useIsShown } from "./useIsShown";

interface FormProps {
  submitLabel: string;
  variant?: "primary" | "danger";
  /** If `cancelled` fires before it has sent anything, it throws the signal's reason, as `throwIfAborted` does. */
  onSubmit: (cancelled: AbortSignal) => unknown;
  onCancel?: () => unknown;
  /** Stands above the buttons, where an error would. */
  notice?: ReactNode;
  children: ReactNode;
}

/** Shows why a submission failed, even after the form has gone, and says so if Cancel came too late for one. */
export function Form({ submitLabel, variant = "primary", onSubmit, onCancel, notice, children }: FormProps) {
  const isShown = useIsShown();
  const underWay = useRef<AbortController>(undefined);
  const [pending, setPending] = useState(false);
  const [problem, setProblem] = useState<string>();

  async function submit() {
    if (underWay.current) return;
    const { signal } = (underWay.current = new AbortController());
    setProblem(undefined);
    setPending(true);
    try {
      await onSubmit(signal);
      if (signal.aborted) showWarning(`Cancel came too late: “${submitLabel}” had already gone through.`);
    } catch (error) {
      if (signal.aborted) {
        if (isOutcomeUnknown(error)) showWarning(`“${submitLabel}” was sent before Cancel, and may have gone through.`);
      } else if (isShown.current) setProblem(errorMessage(error));
      else showWarning(`“${submitLabel}” failed. ${errorMessage(error)}`);
    }
    underWay.current = undefined;
    setPending(false);
  }

  function onSubmitEvent(event: SubmitEvent) {
    event.preventDefault();
    void submit();
  }

  function cancel() {
    underWay.current?.abort();
    return onCancel?.();
  }

  return (
    <form className="form" onSubmit={onSubmitEvent}>
      {children}
      <div className="form-footer">
        {notice}
        {problem && <Notice tone="danger">{problem}</Notice>}
        <div className="buttons">
          {onCancel && <Button onClick={cancel}>Cancel</Button>}
          <Button type="submit" variant={variant} aria-disabled={pending}>
            {submitLabel}
          </Button>
        </div>
      </div>
    </form>
  );
}

export function FormSection({ title, hint, children }: { title: string; hint: string; children: ReactNode }) {
  return (
    <section className="form-section">
      <div>
        <h2>{title}</h2>
        <p className="hint">{hint}</p>
      </div>
      <div className="fields">{children}</div>
    </section>
  );
}
