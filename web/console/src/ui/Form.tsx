import { type ReactNode, type SubmitEvent, useState, useTransition } from "react";

import { errorMessage } from "@/api/errors";

import { Button } from "./Button";
import { Notice } from "./Notice";

interface FormProps {
  submitLabel: string;
  variant?: "primary" | "danger";
  onSubmit: () => unknown;
  onCancel?: () => unknown;
  /** Stands above the buttons, where an error would. */
  notice?: ReactNode;
  children: ReactNode;
}

/** Shows why a submission failed, and keeps what was typed. */
export function Form({ submitLabel, variant = "primary", onSubmit, onCancel, notice, children }: FormProps) {
  const [pending, startTransition] = useTransition();
  const [problem, setProblem] = useState<string>();
  function submit(event: SubmitEvent) {
    event.preventDefault();
    if (pending) return;
    setProblem(undefined);
    startTransition(async () => {
      try {
        await onSubmit();
      } catch (error) {
        setProblem(errorMessage(error));
      }
    });
  }
  return (
    <form className="form" onSubmit={submit}>
      {children}
      <div className="form-footer">
        {problem ? <Notice tone="danger">{problem}</Notice> : notice}
        <div className="buttons">
          {onCancel && <Button onClick={onCancel}>Cancel</Button>}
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
